"""Choosing some of a split's pairs."""

from collections.abc import Sequence
from typing import NamedTuple

from spflow_jax.errors import SpflowError


class Selection(NamedTuple):
    """The pairs named in `scenes`, or all if there are none; of those, `limit` at most."""

    limit: int | None = None
    scenes: tuple[str, ...] = ()

    def positions(self, names: Sequence[str]) -> list[int]:
        """Where the chosen pairs stand in `names`. A limit spreads evenly: neighbours tend to be alike."""
        if self.limit is not None and self.limit < 1:
            raise SpflowError(f"The limit is {self.limit}. Score 1 pair or more.")
        places = {name: place for place, name in enumerate(names)} if self.scenes else {}
        for scene in self.scenes:
            if scene not in places:
                raise SpflowError(
                    f"There is no scene '{scene}'. The names run from '{names[0]}' to '{names[-1]}'."
                )
        chosen = [places[scene] for scene in dict.fromkeys(self.scenes)] or range(len(names))
        count = min(self.limit or len(chosen), len(chosen))
        return [chosen[index * len(chosen) // count] for index in range(count)]

"""How a data set is scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    """Which points of a pair are scored. `str` says it in words, for the line under a table."""

    cuts: str  # Which points the build keeps, in words.
    points: int | None = None  # Sampled from each cloud independently. None scores every point.
    centred: bool = False  # Subtract the mean of the source's sample from both clouds.
    samplings: int = 1  # How many such samples of each pair are averaged.

    def __str__(self) -> str:
        steps = [self.cuts]
        if self.points:
            steps.append(f"{self.points:,} points sampled from each cloud independently")
        if self.centred:
            steps.append("centred on the source's mean")
        if self.samplings > 1:
            steps.append(f"mean of {self.samplings} samplings")
        return "; ".join([*steps, "averaged over each pair's points, then over pairs"])

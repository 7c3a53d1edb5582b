"""The error that users can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class SpflowError(ValueError):
    """Bad input or settings. The message names the cause and the remedy; the CLI prints it alone."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> SpflowError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1)
    remedy = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return SpflowError(f"Unknown {kind} '{name}'. {remedy}")

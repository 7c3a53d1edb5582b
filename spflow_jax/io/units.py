"""The units that files state in their column names."""

import re

from spflow_jax.errors import SpflowError

_METRIC = {"m": 1.0, "dm": 0.1, "cm": 0.01, "mm": 1e-3, "um": 1e-6, "µm": 1e-6, "km": 1e3}
_PREFIXES = {"": 1.0, "deci": 0.1, "centi": 0.01, "milli": 1e-3, "micro": 1e-6, "kilo": 1e3}
METRES = {
    **_METRIC,
    **{
        prefix + word: size
        for prefix, size in _PREFIXES.items()
        for word in ("metre", "metres", "meter", "meters")
    },
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("usft", "ftus", "usfeet", "ussurveyfoot", "ussurveyfeet"), 1200 / 3937),
    **dict.fromkeys(("in", "inch", "inches"), 0.0254),
    **dict.fromkeys(("yd", "yard", "yards"), 0.9144),
}
SECONDS = {
    **dict.fromkeys(("s", "sec", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "usec", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nanoseconds"), 1e-9),
}
DEGREES = ("deg", "degree", "degrees", "°")
NOT_LENGTHS = (*DEGREES, "rad", "radians", "px", "pixel", "pixels", "m/s")

# In a title or a comment, such as "Units: mm".
STATED_UNIT = re.compile(
    rf"\b(?:units?\W{{1,3}}|in )({'|'.join(sorted(METRES, key=len, reverse=True))})\b", re.IGNORECASE
)
_BRACKETS = re.compile(r"[(\[](?:in )?([^()\[\]]*)[)\]]")
_SUFFIX = re.compile(rf"(?<=\w)[ _/]+(?:in[ _])?({'|'.join((*METRES, *SECONDS, *NOT_LENGTHS))})$")


def split_unit(name: str) -> tuple[str, str]:
    """A column's name without case or punctuation, and its unit or "": '//X (mm)' gives 'x' and 'mm'."""
    name = name.strip().lower()
    unit = _BRACKETS.search(name) or _SUFFIX.search(name)
    plain = re.sub(r"[\W_]", "", _SUFFIX.sub("", _BRACKETS.sub("", name)))
    return plain, re.sub(r"[\s_.-]", "", unit[1]) if unit else ""


def check_unscaled(scale: float) -> None:
    """For points that were converted to metres, which the caller's `scale` would convert again."""
    if scale != 1:
        raise SpflowError(f"it states its own unit, and is read in metres. Leave out the scale of {scale:g}.")

"""The closing summary of a log."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class LogReport:
    """What became of one log. `str` gives the summary that the command prints.

    Attributes:
        log, output: The log, and the folder of its results.
        written, kept: How many flow files were made, and how many were already up to date.
        seconds, distance: The log's duration, and the sensor's path in metres.
        objects: How many moving objects were tracked.
        poor_fits: The scans whose flow should not be trusted.
        skipped: The cause for each bad scan. The flow of the scan before it reaches across it.
        notes: Anything else that the user should know, such as that a recording was cut short.
        map: The static map's file, if one was asked for.
        error: Why the log failed, in a folder of logs. A single log raises `SpflowError` instead.
    """

    log: Path
    output: Path
    written: int = 0
    kept: int = 0
    seconds: float = 0.0
    distance: float = 0.0
    objects: int = 0
    poor_fits: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    map: Path | None = None
    error: str | None = None

    def __str__(self) -> str:
        if self.error:
            return f"{self.output}: failed. {self.error}"
        objects = f"{self.objects} moving object{'s' * (self.objects != 1)}"
        details = [f"{self.seconds:.1f} s, {self.distance:.1f} m travelled, {objects}"]
        details += [f"Static map: {self.map}"] * bool(self.map)
        for title, names in (("Poor fit from", self.poor_fits), ("Bad scans, bridged", self.skipped)):
            details += [f"{title}: {', '.join(names)}"] * bool(names)
        heading = f"{self.output}: {self.written} written, {self.kept} already up to date"
        return "\n  ".join([heading, *details, *self.notes])

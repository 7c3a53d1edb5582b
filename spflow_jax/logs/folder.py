"""Flow along a folder of scans: one output for each consecutive pair, resumed after any stop."""

import json
import logging
import math
from dataclasses import dataclass, field
from functools import lru_cache
from glob import escape
from itertools import pairwise
from pathlib import Path
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from spflow_jax.axes import basis
from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.io.atomic import replacing
from spflow_jax.io.clouds import READERS, list_clouds, read_cloud, scan_name
from spflow_jax.io.flows import FLOW_FORMATS, FORMAT_VERSION, write_flow
from spflow_jax.io.poses import read_motions
from spflow_jax.io.signatures import signature
from spflow_jax.methods.estimation import MOST_POINTS, FlowEstimate, estimate, load_method
from spflow_jax.methods.registry import method_name
from spflow_jax.types import Cloud

log = logging.getLogger(__name__)

# A hidden folder that says what each output was made from.
_MANIFESTS = ".spflow"


@dataclass
class SequenceReport:
    """`kept` are outputs that were up to date, `poor_fits` source scans, `skipped` names with causes."""

    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    poor_fits: list[Path] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def fail(self, name: str, cause: str) -> None:
        self.skipped[name] = cause
        log.error("%s", cause)


def estimate_sequence(
    folder: str | Path,
    output: str | Path,
    method: str | None = None,
    checkpoint: str | Path | None = None,
    *,
    axes: str | None = None,
    poses: str | Path | None = None,
    scale: float = 1.0,
    kind: str = "npz",
) -> SequenceReport:
    """Write `output/NAME.kind` with the flow from each scan NAME in `folder` to the next.

    `poses` is a file of one sensor-to-world pose a scan. The other options are those of `estimate`.
    A bad scan costs both pairs that it is part of: bridging the gap would give two steps' flow as one.
    """
    folder, output = Path(folder), Path(output)
    scans = _scans(folder, output)
    if kind not in FLOW_FORMATS:
        raise unknown_name("format", kind, FLOW_FORMATS)
    _check_options(method, checkpoint, axes, scale)
    motions = [None] * (len(scans) - 1) if poses is None else read_motions(Path(poses), len(scans)).tolist()
    options: dict[str, Any] = {"method": method_name(method, checkpoint), "axes": axes, "scale": scale}
    settings = {
        "format_version": FORMAT_VERSION,
        "checkpoint": checkpoint and signature(checkpoint),
        **options,
    }
    report, guess = SequenceReport(), None

    @lru_cache(maxsize=2)
    def read(path: Path) -> Cloud | None:
        try:
            return read_cloud(path, MOST_POINTS)
        except (SpflowError, OSError) as error:
            report.fail(path.name, str(error))
            return None

    steps = list(zip(pairwise(scans), motions, strict=True))
    with logging_redirect_tqdm([logging.getLogger("spflow_jax")]):
        for (first, second), known in tqdm(steps, unit="pair", disable=None):
            path = output / f"{scan_name(first)}.{kind}"
            inputs = {"scans": [signature(first), signature(second)], "ego_motion": known, **settings}
            manifest = _manifest(path)
            if manifest.get("inputs") == inputs and path.exists() and manifest["output"] == signature(path):
                report.kept.append(path)
            else:
                source, target = read(first), read(second)
                if source is None or target is None:
                    continue
                try:
                    result = estimate(
                        source,
                        target,
                        checkpoint=checkpoint,
                        ego_motion=known,
                        initial_motion=guess,
                        **options,
                    )
                except SpflowError as error:
                    report.fail(
                        f"{first.name} to {second.name}", f"No flow from {first} to {second}. {error}"
                    )
                    continue
                manifest = _store(path, source, result, inputs)
                report.written.append(path)
            if manifest["poor_fit"]:
                report.poor_fits.append(first)
            else:
                guess = manifest["ego_motion"]
    return report


def _check_options(method: str | None, checkpoint: str | Path | None, axes: str | None, scale: float) -> None:
    """A wrong option stops the run at once, where it would otherwise fail every pair."""
    if axes is not None:
        basis(axes)
    if not 0 < scale < math.inf:
        raise SpflowError(f"The scale is {scale}, but it must be a positive number of metres per unit.")
    load_method(method, checkpoint, axes)


def _store(path: Path, source: Cloud, result: FlowEstimate, inputs: dict[str, Any]) -> dict[str, Any]:
    """Write the flow, then the manifest that vouches for it."""
    for draft in path.parent.glob(f".{escape(path.stem)}.*.partial{path.suffix}"):  # Left by a killed run.
        draft.unlink(missing_ok=True)
    write_flow(path, source, result)
    found = {"ego_motion": result.ego_motion.tolist(), "poor_fit": bool(result.poor_fit)}
    manifest = {"inputs": inputs, "output": signature(path), **found}
    with replacing(_manifest_path(path)) as draft:
        draft.write_text(json.dumps(manifest))
    return manifest


def _scans(folder: Path, output: Path) -> list[Path]:
    if output.is_file():
        raise SpflowError(f"{output} is a file. Name a folder for the flow of a sequence.")
    if output.exists() and output.samefile(folder):
        raise SpflowError(f"Flow written into {folder} would mix with its scans. Name another folder.")
    scans = list_clouds(folder)
    if len(scans) < 2:
        raise SpflowError(
            f"{folder} holds {len(scans)} cloud file{'s' * (len(scans) != 1)}, and flow needs two. "
            f"Name the folder that directly holds the scans ({', '.join(READERS)})."
        )
    return scans


def _manifest_path(output: Path) -> Path:
    return output.parent / _MANIFESTS / f"{output.name}.json"


def _manifest(output: Path) -> dict[str, Any]:
    try:
        return json.loads(_manifest_path(output).read_text())
    except (FileNotFoundError, ValueError):
        return {}

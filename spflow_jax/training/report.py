"""Whether training SweepFlow helped: networks and their teacher, side by side on held-out sweeps."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from spflow_jax.data.catalogue import splits
from spflow_jax.evaluation.scoring import markdown_table
from spflow_jax.geometry.pillars import WIDTH, clumps
from spflow_jax.io.atomic import replacing
from spflow_jax.methods.result import MOVING_SPEED
from spflow_jax.models.checkpoints.network import SHIPPED_SWEEP_WEIGHTS, Network, read_weights
from spflow_jax.models.protocol import build_network
from spflow_jax.models.sweep_flow.network import SweepFlow, is_sweep_flow
from spflow_jax.models.sweep_flow.prediction import predict
from spflow_jax.training.config import RunConfig
from spflow_jax.training.distillation import load_dataset
from spflow_jax.training.folder import REPORT
from spflow_jax.training.sweeps import LabelledPair, SweepDataset
from spflow_jax.viz.comparison import save_comparison

Flow = Float[np.ndarray, "p s 3"]
Model = Callable[[LabelledPair], Flow]

_SMALLEST_MOVER = 5  # Surfels.
_LEAST_GAIN = 0.03  # Of the shipped network's error.


class Tally(NamedTuple):
    """Sums over one sweep's surfels, against the teacher. Lengths are in metres."""

    error: float
    mover_error: float
    motion: float
    both: float  # Called moving by the model and by the teacher.
    either: float
    extra_movers: float
    mismatch: float  # From where a surfel lands to the target, which needs no teacher.
    contested: float  # The surfels in `mismatch`: those that any of the models moves.


def validate_sweeps(network: Network, dataset: SweepDataset, most: int, picture: Path) -> dict[str, float]:
    """The network's scores against the teacher on at most `most` pairs, named after their split."""
    tallies = _compare({"Network": _model(network), "Teacher": _teacher}, dataset, most, picture)["Network"]
    return {f"{dataset.split}/{name}": value for name, value in _scores(tallies).items()}


def write_report(network: Network, config: RunConfig) -> str:
    """Writes report.md and report.png into the run's folder, and gives the text. Other networks have none."""
    if not is_sweep_flow(config.model):
        return ""
    text_file, picture = (Path(config.output) / name for name in REPORT)
    dataset = load_dataset(config.data, "validation") if "validation" in splits(config.data) else None
    if isinstance(dataset, SweepDataset) and len(dataset):
        shipped = read_weights(SHIPPED_SWEEP_WEIGHTS)
        models = {"Shipped network": _model(shipped), "New network": _model(network), "Teacher": _teacher}
        tallies = _compare(models, dataset, len(dataset), picture)
        header = "Model", "Error", "On movers", "IoU of moving", "Extra movers a sweep", "Mismatch (m)"
        rows = [
            [name, *(f"{value:.3f}" for value in _scores(sums).values())] for name, sums in tallies.items()
        ]
        text = (
            f"{markdown_table(header, rows)}\n\nOn {len(dataset)} held-out pairs; report.png shows one. "
            "Errors are against the teacher, as a share of its movers' motion. Mismatch is how far from the "
            f"next sweep the moved points land.\n\n{verdict(*list(tallies.values())[:2])}"
        )
    else:
        text = (
            "No pair was held out, so this run cannot tell whether it helped. "
            "That takes data.holdout above 0, and 5 pairs or more."
        )
    with replacing(text_file) as draft:
        draft.write_text(f"{text}\n", encoding="utf-8")
    return text


def verdict(before: list[Tally], after: list[Tally]) -> str:
    """A gain counts if it is worth having, and larger than its standard error over the sweeps."""
    if not any(tally.motion for tally in before):
        return "The teacher found nothing moving in these sweeps, so this run cannot tell whether it helped."
    is_gain, change = _change(before, after, "error")
    if is_gain:
        return f"Training helped: the error is {change} than the shipped network's."
    doubt = ", which may be chance" if change.endswith("lower") else ""
    text = f"Training did not help: the error is {change} than the shipped network's{doubt}."
    is_gain, change = _change(before, after, "mover_error")
    if is_gain:
        return (
            f"{text} On the teacher's movers it is {change}, but the new network moves more of what the "
            "teacher calls static. See in report.png whether those are movers that the teacher missed: "
            "if so use the new network, and if not the shipped one."
        )
    return f"{text} Use the shipped one, or train on more logs."


def _change(before: list[Tally], after: list[Tally], field: str) -> tuple[bool, str]:
    """Whether this error clearly fell, and its change in words."""
    old, new = (np.array([getattr(tally, field) for tally in tallies]) for tallies in (before, after))
    gain, noise = (old - new).mean(), (old - new).std() / np.sqrt(max(len(old) - 1, 1))
    words = f"{abs(gain) / max(old.mean(), 1e-9):.0%} {'lower' if gain > 0 else 'higher'}"
    return gain > max(noise, _LEAST_GAIN * old.mean()), words


def _teacher(pair: LabelledPair) -> Flow:
    return pair.labels.flow.astype(float)


def _model(network: Network) -> Model:
    module = build_network(network.config)
    assert isinstance(module, SweepFlow)
    return lambda pair: predict(module, network.variables, pair.source, pair.target).flow


def _compare(
    models: Mapping[str, Model], dataset: SweepDataset, most: int, picture: Path
) -> dict[str, list[Tally]]:
    """Each model's tally for each pair. The picture is of the pair with the most motion."""
    tallies: dict[str, list[Tally]] = {name: [] for name in models}
    busiest, shown = -1.0, None
    for index in np.unique(np.linspace(0, len(dataset) - 1, most).round().astype(int)):
        pair = dataset[index]
        flows = {name: model(pair) for name, model in models.items()}
        for name, tally in zip(models, _tallies(pair, list(flows.values())), strict=True):
            tallies[name].append(tally)
        if tally.motion > busiest:
            busiest, shown = tally.motion, (pair, flows)
    assert shown is not None
    pair, flows = shown
    real = pair.source.pillars.counts > 0
    with replacing(picture) as draft:
        velocities = {name: flow[real] / pair.target.time for name, flow in flows.items()}
        save_comparison(draft, pair.source.pillars.points[real], velocities, MOVING_SPEED)
    return tallies


def _tallies(pair: LabelledPair, flows: list[Flow]) -> Iterator[Tally]:
    source, target, taught = pair.source.pillars, pair.target.pillars, _teacher(pair)
    weights, moves = source.counts.astype(float) * pair.labels.weights, pair.labels.objects > 0
    masks = [
        (np.linalg.norm(flow, axis=-1) >= MOVING_SPEED * pair.target.time) & (weights > 0) for flow in flows
    ]
    contested, tree = np.any(masks, axis=0), KDTree(target.points[target.counts > 0])
    for flow, said in zip(flows, masks, strict=True):
        if not np.isfinite(flow).all():
            raise FloatingPointError("the network's predictions are not finite")
        errors = weights * np.linalg.norm(flow - taught, axis=-1)
        clump_of = clumps(source.points[said], WIDTH)
        sizes, known = np.bincount(clump_of, weights[said]), np.bincount(clump_of, (weights * moves)[said])
        yield Tally(
            error=errors.sum(),
            mover_error=errors[moves].sum(),
            motion=(weights * np.linalg.norm(taught, axis=-1)).sum(),
            both=weights[said & moves].sum(),
            either=weights[said | moves].sum(),
            extra_movers=int(((sizes >= _SMALLEST_MOVER) & (known < 0.2 * sizes)).sum()),
            mismatch=weights[contested] @ tree.query((source.points + flow)[contested])[0].clip(max=1),
            contested=weights[contested].sum(),
        )


def _scores(tallies: list[Tally]) -> dict[str, float]:
    total = Tally(*np.sum(tallies, axis=0).tolist())
    motion = max(total.motion, 1.0)
    return {
        "error": total.error / motion,
        "mover_error": total.mover_error / motion,
        "iou": total.both / total.either if total.either else 1.0,
        "extra_movers": total.extra_movers / len(tallies),
        "mismatch": total.mismatch / max(total.contested, 1.0),
    }

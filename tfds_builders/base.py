"""What every data set's builder shares: finding splits, noticing changed inputs, and building in parallel."""

import abc
import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from tqdm import tqdm

from spflow_jax.axes import VELODYNE
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import Dataset, Teacher
from spflow_jax.data.protocol import Protocol
from spflow_jax.errors import SpflowError
from spflow_jax.io.cache import cache_folder
from spflow_jax.io.parallel import map_in_order
from spflow_jax.io.signatures import signature
from tfds_builders.records import FEWEST_POINTS, FIELDS, Entry, Record, Thinning, make_record
from tfds_builders.storage import RecordStore, Shard

log = logging.getLogger("spflow_jax.datasets")

_FINGERPRINTED = ("source_points", "target_points", "source_colors", "target_colors", "teaching_flow")


class PairBuilder(RecordStore):
    """Builds one split. A subclass states its frame and protocol, and finds the pairs in its raw files."""

    MANUAL_DOWNLOAD_INSTRUCTIONS: ClassVar[str]
    AXES: ClassVar[str] = VELODYNE
    PROTOCOL: ClassVar[Protocol]
    EXPECTED: ClassVar[Mapping[str, int]] = {}  # Pairs in each split of the whole download.
    THINNING: ClassVar[Thinning] = Thinning()
    OPTIONS: ClassVar[tuple[str, ...]] = ()  # The fields of the config that change what is read.

    @classmethod
    @abc.abstractmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        """The pairs of each split, in order, without reading them."""

    @classmethod
    def raw_folder(cls, config: DatasetConfig) -> Path:
        if config.raw is None:
            raise cls.missing(f"The data set '{config.name}' needs its raw files")
        folder = Path(config.raw).expanduser().resolve()
        if not folder.is_dir():
            raise cls.missing(f"{config.raw} is not a folder")
        return folder

    @classmethod
    def missing(cls, cause: str) -> SpflowError:
        return SpflowError(f"{cause}. Point --raw (or data.raw) at {cls.MANUAL_DOWNLOAD_INSTRUCTIONS}")

    @classmethod
    def find_splits(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        """The splits that have pairs, after `stride` and `holdout`."""
        found = {split: entries[:: config.stride] for split, entries in cls.find(config).items() if entries}
        if not found:
            raise cls.missing(f"{config.raw} holds no pairs of the data set '{config.name}'")
        if config.holdout and "train" in found and "validation" not in found:
            entries = found["train"]
            found["validation"] = entries[-config.holdout :]
            # Consecutive pairs share a sweep, which must not lie on both sides.
            sweeps = {entry.files[0] for entry in found["validation"]}
            found["train"] = [e for e in entries[: -config.holdout] if sweeps.isdisjoint(e.files)]
            if not found["train"]:
                raise SpflowError(
                    f"data.holdout={config.holdout} leaves none of {len(entries)} pairs to train on."
                )
        return found

    def __init__(
        self, settings: DatasetConfig, split: str, entries: list[Entry], teacher: Teacher | None = None
    ) -> None:
        self.settings, self.split, self.teacher = settings, split, teacher
        files = dict.fromkeys(path for entry in entries for path in entry.files)
        signatures = {path: signature(path) if path.exists() else None for path in files}
        self.entries = [entry for entry in entries if all(signatures[path] for path in entry.files)]
        if absent := next((path for path, digest in signatures.items() if digest is None), None):
            if not self.entries:
                raise self.missing(f"{absent} is missing")
            log.warning("Found %d of %d pairs whole: %s is missing.", len(self.entries), len(entries), absent)
        super().__init__(cache_folder() / "datasets" / f"{settings.name}-{split}-{self._digest(signatures)}")

    @property
    def axes(self) -> str:
        if (self.settings.axes or self.AXES).lower() != self.AXES:
            raise SpflowError(
                f"The axes of '{self.settings.name}' are '{self.AXES}', not '{self.settings.axes}'. "
                "Only the data set 'folder' takes data.axes."
            )
        return self.AXES

    def open(self) -> Dataset:
        """The split, built first if need be."""
        axes = self.axes
        built = self.build()
        facts = built.info.metadata
        dataset = Dataset(
            name=self.settings.name,
            split=self.split,
            axes=axes,
            protocol=self.PROTOCOL,
            fingerprint=facts["fingerprint"],
            has_colors={"source_colors", "target_colors"} <= set(facts["fields"]),
            has_flow="flow" in facts["fields"],
            has_teaching="teaching_flow" in facts["fields"],
            has_annotation="annotation_scored" in facts["fields"],
            expected=self.EXPECTED.get(self.split),
            names=tuple(facts["names"]),
            folder=self.folder,
            records=built.as_data_source(split=self.split),
        )
        log.info("Data: %s.", dataset.describe())
        if facts["non_finite_rows"]:
            log.warning("Dropped %d rows with non-finite values.", facts["non_finite_rows"])
        if empty := facts["empty"]:
            log.warning(
                "Left out %d pairs with under %d points in a cloud, such as %s.",
                *(len(empty), FEWEST_POINTS, empty[0]),
            )
        return dataset

    def _digest(self, signatures: Mapping[Path, str | None]) -> str:
        """Changes with anything that the stored records depend on."""
        options = [getattr(self.settings, option) for option in self.OPTIONS]
        taught_by = self.teacher and self.settings.teacher
        names = [entry.name for entry in self.entries]
        files = [(str(path), digest) for path, digest in signatures.items()]
        return hashlib.sha256(ascii((options, taught_by, names, files)).encode()).hexdigest()[:16]

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Shard]]:
        return {self.split: self.shards(self._records(), len(self.entries))}

    def _records(self) -> Iterator[Record]:
        """Every pair that has points. What was learnt of the split goes into its metadata at the end."""
        names, empty, non_finite_rows, fields, digest = [], [], 0, set(FIELDS), hashlib.sha256()
        make = partial(make_record, thinning=self.THINNING, teacher=self.teacher)
        title = f"Building {self.settings.name} ({self.split})"
        with (
            closing(map_in_order(make, self.entries)) as results,
            tqdm(self.entries, title, unit="pair", leave=False, disable=None) as progress,
        ):
            for entry, (record, dropped) in zip(progress, results, strict=True):
                non_finite_rows += dropped
                if record is None:
                    empty.append(entry.name)
                    continue
                names.append(entry.name)
                fields &= {name for name, field in record.items() if len(field)}
                for name in _FINGERPRINTED:
                    digest.update(record[name].tobytes())
                yield record
        if not names:
            raise SpflowError(
                f"No pair in {self.settings.raw} has {FEWEST_POINTS} finite points in each cloud after "
                f"the cuts of '{self.settings.name}' ({self.PROTOCOL.cuts})."
            )
        self.info.metadata.update(
            names=names,
            empty=empty,
            non_finite_rows=non_finite_rows,
            fields=sorted(fields),
            fingerprint=digest.hexdigest()[:16],
            axes=self.axes,
        )

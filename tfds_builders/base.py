"""The base class of every data set, ours and users'."""

import abc
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from tqdm import tqdm

from spflow_jax.axes import VELODYNE
from spflow_jax.data.config import DatasetConfig
from spflow_jax.data.dataset import Dataset, Teacher
from spflow_jax.data.protocol import Protocol
from spflow_jax.data.selection import Selection
from spflow_jax.errors import SpflowError
from spflow_jax.io.cache import cache_folder
from spflow_jax.io.parallel import map_in_order
from tfds_builders.cache import cached_build
from tfds_builders.fingerprints import digest, fingerprint
from tfds_builders.reading import StoredRecords
from tfds_builders.records import FIELDS, Entry, Record, Subsampling, make_record
from tfds_builders.storage import RecordStore, Shard

log = logging.getLogger("spflow_jax.datasets")

_CAUSES_SHOWN = 5


class PairBuilder(RecordStore):
    """A TFDS builder of point cloud pairs. A subclass writes `find`, and sets what differs from below."""

    # Completes "Point --raw at ...". None if the pairs need no files.
    MANUAL_DOWNLOAD_INSTRUCTIONS: ClassVar[str | None] = "the folder of its raw files."
    AXES: ClassVar[str] = VELODYNE  # The frame of the pairs that are read.
    RAW_AXES: ClassVar[str | None] = None  # The raw files' frame, if reading turns them.
    PROTOCOL: ClassVar[Protocol] = Protocol("every point")
    EXPECTED: ClassVar[Mapping[str, int]] = {}  # Pairs in each split of the whole download.
    SUBSAMPLING: ClassVar[Subsampling] = Subsampling()
    OPTIONS: ClassVar[tuple[str, ...]] = ()  # Which of axes, topic, columns and dt it takes.

    @classmethod
    @abc.abstractmethod
    def find(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        """The pairs of "train", "validation" and "test", or of some of those, in order and not yet read."""

    def __init__(
        self,
        *,
        data_dir: str | Path | None = None,
        config: Any = None,
        version: Any = None,
        file_format: Any = None,
        **options: Any,
    ) -> None:
        """Takes TFDS's usual arguments, and as `options` the fields of `DatasetConfig`, such as `raw`.

        Options and the raw content name the TFDS config, so a change in either leads to a new build.
        Without `raw`, the files are those in TFDS's `manual_dir`.
        """
        self.settings = DatasetConfig(f"{type(self).__module__}.{type(self).__name__}", **options)
        if self.settings.teacher:
            raise SpflowError("A teacher labels only through spflow_jax.training.distillation.load_dataset.")
        self._pairs: dict[str, list[Entry]] | None = None
        self._teacher: Teacher | None = None
        state = {"data_dir": data_dir, "config": config, "version": version, "file_format": file_format}
        if options:
            pairs = self.find_splits(self.settings) if self.settings.raw else {}
            content = {split: fingerprint(self.settings, entries) for split, entries in pairs.items()}
            config = tfds.core.BuilderConfig(digest([options | {"raw": None}, content]))
        super().__init__(
            data_dir=data_dir, config=config, version=version, file_format=file_format or "array_record"
        )
        self._original_state = state | options  # What pickling keeps.

    @classmethod
    def raw_folder(cls, config: DatasetConfig) -> Path:
        """The absolute path of `config.raw`, which must be a folder."""
        if config.raw is None:
            raise cls.missing(f"The data set '{config.name}' needs its raw files")
        folder = Path(config.raw).expanduser().resolve()
        if not folder.is_dir():
            raise cls.missing(f"{config.raw} is not a folder")
        return folder

    @classmethod
    def missing(cls, cause: str) -> SpflowError:
        """The error for raw files that are not there, with what to get."""
        return SpflowError(f"{cause}. Point --raw (or data.raw) at {cls.MANUAL_DOWNLOAD_INSTRUCTIONS}")

    @classmethod
    def find_splits(cls, config: DatasetConfig) -> dict[str, list[Entry]]:
        """The splits that have pairs, after `stride` and `holdout`."""
        cls._check_options(config)
        found = {split: entries[:: config.stride] for split, entries in cls.find(config).items() if entries}
        if not found:
            raise cls.missing(f"{config.raw} holds no pairs of the data set '{config.name}'")
        if config.holdout and "train" in found and "validation" not in found:
            entries = found["train"]
            found["validation"] = entries[-config.holdout :]
            # Consecutive pairs share a scan, which must not lie on both sides.
            scans = {scan for entry in found["validation"] for scan in (entry.scans or entry.files)[:1]}
            found["train"] = [e for e in entries[: -config.holdout] if scans.isdisjoint(e.scans or e.files)]
            if not found["train"]:
                raise SpflowError(
                    f"data.holdout={config.holdout} leaves none of {len(entries)} pairs to train on."
                )
        return found

    @classmethod
    def open_split(
        cls,
        config: DatasetConfig,
        split: str,
        entries: Sequence[Entry],
        teacher: Teacher | None,
        selection: Selection,
    ) -> Dataset:
        """The selected pairs of one split of `find_splits`, built into the cache if need be."""
        entries = cls._whole(entries)
        positions = selection.positions([entry.name for entry in entries])
        chosen = [entries[position] for position in positions]
        content = fingerprint(config if teacher else replace(config, teacher=None), chosen)
        key = digest([content, cls.__module__, str(cls.VERSION), str(RecordStore.VERSION)])
        folder = cache_folder() / "datasets" / f"{cls.name}-{split}-{key}"

        def make_builder(data_dir: Path) -> PairBuilder:
            builder = cls(data_dir=data_dir)
            builder.settings, builder._pairs, builder._teacher = config, {split: chosen}, teacher
            return builder

        built = cached_build(folder, make_builder)
        facts, axes = built.info.metadata[split], (config.axes or cls.AXES).lower()
        dataset = Dataset(
            name=config.name,
            split=split,
            axes=axes,
            raw_axes=cls.RAW_AXES or axes,
            protocol=cls.PROTOCOL,
            fingerprint=content,
            has_colors={"source_colors", "target_colors"} <= set(facts["fields"]),
            has_flow="flow" in facts["fields"],
            has_teacher_labels="teacher_flow" in facts["fields"],
            has_annotation="annotation_scored" in facts["fields"],
            found=len(entries) - len(facts["left_out"]),
            expected=cls.EXPECTED.get(split),
            dropped_rows=facts["dropped_rows"],
            names=tuple(chosen[index].name for index in facts["stored"]),
            positions=tuple(positions[index] for index in facts["stored"]),
            time_steps=tuple(chosen[index].dt for index in facts["stored"]),
            folder=folder,
            records=StoredRecords(built, split),
        )
        log.info("Data: %s.", dataset.describe())
        _report(facts)
        return dataset

    @classmethod
    def _check_options(cls, config: DatasetConfig) -> None:
        """An option that a data set would pass over is a mistake."""
        if config.raw is not None and cls.MANUAL_DOWNLOAD_INSTRUCTIONS is None:
            raise SpflowError(
                f"The data set '{config.name}' is generated, and would not read {config.raw}. "
                "Add data.name=folder to train on your own scans, or leave out data.raw (--raw)."
            )
        for option in ("axes", "topic", "columns", "dt"):
            value = getattr(config, option)
            if value is not None and option not in cls.OPTIONS and str(value).lower() != cls.AXES:
                raise SpflowError(f"The data set '{config.name}' takes no data.{option} (--{option}).")

    @classmethod
    def _whole(cls, entries: Sequence[Entry]) -> list[Entry]:
        """The pairs whose files are all there."""
        paths = dict.fromkeys(path for entry in entries for path in entry.files)
        absent = dict.fromkeys(path for path in paths if not path.exists())
        whole = [entry for entry in entries if absent.keys().isdisjoint(entry.files)]
        if first := next(iter(absent), None):
            if not whole:
                raise cls.missing(f"{first} is missing")
            log.warning("Found %d of %d pairs whole: %s is missing.", len(whole), len(entries), first)
        return whole

    def download_and_prepare(self, *, download_config: Any = None, **arguments: Any) -> None:
        """As in TFDS, but it never looks for a prepared copy online."""
        offline = replace(download_config or tfds.download.DownloadConfig(), try_download_gcs=False)
        self._most_pairs = offline.max_examples_per_split
        super().download_and_prepare(download_config=offline, **arguments)
        if self._pairs is None:
            for facts in self.info.metadata.values():
                _report(facts)

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, Sequence[Shard]]:
        pairs = self._pairs
        if pairs is None:
            settings = self.settings
            if settings.raw is None and self.MANUAL_DOWNLOAD_INSTRUCTIONS:
                settings = replace(settings, raw=str(dl_manager.manual_dir))
            pairs = {
                split: self._whole(e)[: self._most_pairs] for split, e in self.find_splits(settings).items()
            }
        return {split: self.shards(self._records(split, e), len(e)) for split, e in pairs.items()}

    def _records(self, split: str, entries: Sequence[Entry]) -> Iterator[Record]:
        """Every usable pair. What was learnt of the split goes into its metadata at the end."""

        def attempt(entry: Entry) -> tuple[Record, int] | str:
            try:
                return make_record(entry, subsampling=self.SUBSAMPLING, teacher=self._teacher)
            except (SpflowError, PermissionError) as error:
                return f"{entry.name}: {error}"

        stored, left_out, dropped_rows, fields, labelled = [], [], 0, set(FIELDS), False
        with closing(map_in_order(attempt, entries)) as results:
            title = f"Building {self.settings.name} ({split})"
            for index, result in enumerate(
                tqdm(results, title, len(entries), False, unit="pair", disable=None)
            ):
                if isinstance(result, str):
                    left_out.append(result)
                    continue
                record, dropped = result
                stored.append(index)
                dropped_rows += dropped
                fields = {name for name in fields if len(record[name])}
                labelled |= bool(record["teacher_confidence"].any())
                yield record
        if not stored:
            raise SpflowError(
                f"No pair of '{self.settings.name}' ({self.PROTOCOL.cuts}) can be used. {left_out[0]}"
            )
        if self._teacher and not labelled:
            raise SpflowError(
                f"The teacher could label none of the {len(stored)} pairs: no scan fits the next. "
                "Check that they are consecutive scans of one sensor, in metres."
            )
        self.info.metadata[split] = {
            "stored": stored,
            "left_out": left_out,
            "dropped_rows": dropped_rows,
            "fields": sorted(fields),
            "axes": (self.settings.axes or self.AXES).lower(),
        }


def _report(facts: Mapping[str, Any]) -> None:
    if facts["dropped_rows"]:
        log.warning("Dropped %d rows with no return or no value.", facts["dropped_rows"])
    if causes := facts["left_out"]:
        shown = [*causes[:_CAUSES_SHOWN], *(["..."] if causes[_CAUSES_SHOWN:] else [])]
        log.warning("Left out %d pair%s:\n  %s", len(causes), "s" * (len(causes) > 1), "\n  ".join(shown))

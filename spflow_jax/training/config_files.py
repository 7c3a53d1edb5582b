"""From a YAML file and `key=value` overrides to a checked `RunConfig`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import jax
import yaml
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import TypeAdapter, ValidationError

from spflow_jax.errors import SpflowError, unknown_name
from spflow_jax.models.config import RENAMED
from spflow_jax.training.config import RunConfig

RUN_HEADER = "# Every setting of this run, written by spflow-jax.\n"

_DEFAULTS = flatten_dict(asdict(RunConfig()), sep=".")
_SECTIONS = {key.rpartition(".")[0] for key in _DEFAULTS}
_PATHS = ("output", "data.raw", "train.init_from")  # A folder may well be called 001 or 2011_09_26.
# The key that names each plug-in, and the section of its own settings, which may have any keys.
_OPTIONS = {
    key: f"{key.rpartition('.')[0]}.options"
    for key in (
        *(f"{section}.name" for section in ("model", "data", "sampling", "labels.cost")),
        *("loss.kind", "labels.refiner", "labels.transport.solver"),
    )
}


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for its field's type to read: YAML 1.1 would take `1e-3` for a string."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := next((key for key in keys if keys.count(key) > 1), None):
            raise SpflowError(
                f"The config gives '{repeated}' twice, and only one would count. Merge the two."
            )
        return super().construct_mapping(node, deep)


def load_config(name_or_file: str | Path, overrides: Sequence[str] = ()) -> RunConfig:
    """A config file, or a shipped config by name, with overrides such as `train.steps=100`."""
    given: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise SpflowError(f"'{override}' is not a setting. Write key=value, such as train.steps=100.")
        given.update(_settings({key: text if key in _PATHS else _parse(text, override)}))
    settings = _merged(_file_settings(name_or_file), given)
    try:
        return TypeAdapter(RunConfig).validate_python(unflatten_dict(settings, sep="."))
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), SpflowError):
            raise cause from None
        place = ".".join(map(str, first["loc"]))
        key = next(key for key in settings if f"{place}.".startswith(f"{key}."))
        raise SpflowError(f"{key} cannot be {settings[key]!r}. {first['msg']}.") from None


def _file_settings(name_or_file: str | Path) -> dict[str, Any]:
    """A file's settings, over those of the shipped config that it `extends`."""
    path = Path(name_or_file).expanduser()
    text = path.read_bytes() if path.is_file() else _shipped(name_or_file)
    content = _parse(text, str(name_or_file))
    base = content.pop("extends", None) if isinstance(content, dict) else None
    settings = _merged(
        dict(_settings(_parse(_shipped(base), base) if base else {})), dict(_settings(content))
    )
    if text.startswith(RUN_HEADER.encode() + b"output:") and settings.get("data.name") == "synthetic":
        settings.pop("data.raw", None)  # Runs of format version 1, which name no version, ignored it.
    return settings


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Choosing another plug-in drops the options of the one before."""
    stale = tuple(
        options for key, options in _OPTIONS.items() if changes.get(key, base.get(key)) != base.get(key)
    )
    return {key: value for key, value in base.items() if not key.startswith(stale)} | changes


def current_key(key: str) -> str:
    """Today's name for a setting of any release."""
    section, _, name = key.partition(".")
    return f"model.{RENAMED[name]}" if section == "model" and name in RENAMED else key


def _shipped(name_or_file: str | Path) -> bytes:
    shipped = {file.name.removesuffix(".yaml"): file for file in (files("spflow_jax") / "configs").iterdir()}
    name = str(name_or_file).removesuffix(".yaml")
    if name not in shipped:
        raise unknown_name("config or file", str(name_or_file), sorted(shipped))
    return shipped[name].read_bytes()


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise SpflowError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _settings(section: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if section and not isinstance(section, dict):
        example = next(key for key in _DEFAULTS if key.startswith(f"{name}." if name else ""))
        raise SpflowError(f"{name or 'A config'} holds settings such as {example}, not {section!r}.")
    for word, value in (section or {}).items():
        key = current_key(f"{name}.{word}" if name else word)
        if key in _DEFAULTS:
            yield key, _typed(value, is_path=key in _PATHS)
        elif key in _OPTIONS.values() and (isinstance(value, dict) or _typed(value) is None):
            yield from _settings(_typed(value), key)
        elif key.startswith(tuple(f"{options}." for options in _OPTIONS.values())):
            yield key, _option(value)
        elif key in _OPTIONS.values():
            raise SpflowError(f"{key} holds settings, as in {key}.width=16, not {value!r}.")
        elif key and key in _SECTIONS:
            yield from _settings(value, key)
        else:
            elsewhere = [known for known in _DEFAULTS if known.endswith(f".{key.rpartition('.')[2]}")]
            if len(elsewhere) == 1:
                raise SpflowError(f"Unknown setting '{key}'. Did you mean '{elsewhere[0]}'?")
            raise unknown_name("setting", key, [*_DEFAULTS, *sorted(_SECTIONS - {""})])


def _option(value: Any) -> Any:
    """A plug-in's setting has no type to read it by, so what looks like a number or a boolean is one."""
    if isinstance(value, list | dict):
        return jax.tree.map(_option, value)
    for read in (int, float, {"true": True, "false": False}.__getitem__):
        with suppress(KeyError, ValueError):
            return read(str(value).lower())
    return _typed(value)


def _typed(value: Any, is_path: bool = False) -> Any:
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if value in ("", "null", "~", None):
        return None
    if isinstance(value, str) and not is_path and re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", value):
        return float(value)  # So that `1e4` serves as a count too.
    return value

"""Turns a YAML file and `a.b=value` overrides into validated settings, or one clear error."""

import difflib
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from paceline.errors import PacelineError, first_line

Settings = TypeVar("Settings", bound=BaseModel)


def load(kind: type[Settings], source: Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Settings:
    """Reads settings from a file or a mapping.

    >>> load(RunConfig, Path("examples/gsm8k.yaml"), ["optimizer.lr=2e-6"])  # doctest: +SKIP
    """
    values = read_yaml(source) if isinstance(source, Path) else deepcopy(dict(source))
    for override in overrides:
        _apply(values, override)
    folders = [source.parent] if isinstance(source, Path) else []
    try:
        return kind.model_validate(values, context={"folders": folders})
    except ValidationError as error:
        raise PacelineError("\n".join(_explain(kind, problem) for problem in error.errors())) from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise PacelineError(f"cannot read {path}: {error.strerror}") from None
    if not isinstance(values, dict):
        raise PacelineError(f"{path} must hold settings, one `name: value` to a line")
    return values


def to_yaml(settings: BaseModel) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.dump(settings.model_dump(mode="json"), text)
    return text.getvalue()


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        raise PacelineError(f"{origin}, line {error.problem_mark.line + 1}: {error.problem}") from None
    except YAMLError as error:
        raise PacelineError(f"{origin} is not YAML text in UTF-8: {first_line(error)}") from None


def _apply(values: dict[str, Any], override: str) -> None:
    name, equals, text = override.partition("=")
    if not equals or not name:
        raise PacelineError(f"cannot read `{override}`: write an override as name=value, such as steps=10")
    *sections, last = name.split(".")
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise PacelineError(f"cannot set {name}: {section} holds a value, not further settings")
    values[last] = _parse(text, f"the override {name}")


def _explain(kind: type[BaseModel], problem: ErrorDetails) -> str:
    name = ".".join(map(str, problem["loc"]))
    given = re.sub(r"(?<=://)\S*@", "...@", repr(problem["input"]))  # a URL may hold a password
    match problem["type"]:
        case "extra_forbidden":
            known = list(_names(kind))
            moved = [other for other in known if other.endswith(f".{problem['loc'][-1]}")]
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.75) or moved
            return f"unknown setting {name}" + (f"; did you mean {near[0]}?" if near else "")
        case "missing":
            return f"the setting {name} is required"
        case "value_error":
            cause = str(problem["ctx"]["error"])
            return cause if cause.startswith(name) else f"{name}: {cause}"
        case "model_type":
            return f"{name} must hold further settings, not {given}"
        case _:
            return f"{name}: {problem['msg'].removeprefix('Input ')}, not {given}"


def _names(annotation: Any, prefix: str = "") -> Iterator[str]:
    """Every setting's dotted name."""
    for inner in get_args(annotation):
        yield from _names(inner, prefix)
    for name, field in getattr(annotation, "model_fields", {}).items():
        yield prefix + name
        yield from _names(field.annotation, f"{prefix}{name}.")

"""Imports a user's own `path.py:function`. Such code is trusted."""

import functools
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from paceline.errors import PacelineError, summary


def load_function(name: str) -> Callable[..., Any]:
    file, _, attribute = name.rpartition(":")
    function: Callable[..., Any] | None = getattr(_import(Path(file), Path(file).read_bytes()), attribute, None)
    if not callable(function):
        raise PacelineError(f"{file} has no function `{attribute}`")
    return function


def located(path: Path, error: BaseException) -> str:
    """The error, with the line of the user's file that it came through."""
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return f"{path}, line {error.lineno}: SyntaxError: {error.msg}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path}{f', line {lines[-1]}' if lines else ''}: {summary(error)[:500]}"


def shortened(text: str, limit: int) -> str:
    """Keeps `limit` characters, from both ends: that is where errors and a template's mistakes show."""
    half, hidden = limit // 2, len(text) - limit // 2 * 2
    return f"{text[:half]} [... {hidden:,} characters ...] {text[-half:]}" if len(text) > limit else text


@functools.cache
def _import(path: Path, source: bytes) -> ModuleType:
    """Once for all of a file's functions, and again if it is edited."""
    # Last on the path and under a name of its own, so that its neighbours import but hide no library.
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(f"user_{len(sys.path)}_{path.stem}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        raise PacelineError(f"cannot import {located(path, error)}") from error
    return module

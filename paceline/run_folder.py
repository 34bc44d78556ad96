"""The layout of a run's folder, and the rule that one run never writes over another."""

import contextlib
import fcntl
import json
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from paceline.config import RunConfig
from paceline.config.reading import read_yaml, to_yaml
from paceline.errors import PacelineError

# How long a run goes on, where it runs and what it records may change between starts. What it learns may not.
_MAY_CHANGE = (
    "output_dir",
    "steps",
    "max_lag",
    "dtype",
    "trust_remote_code",
    "checkpoint",
    "eval",
    "data.eval",
    "records",
    "hub",
    "learner",
    "rollout",
    "redis",
)
_DRAFTS = ".*.draft"
_HEADER = "# The settings of this Paceline run, as of its last start.\n"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.evals = path / "eval.jsonl"
        self.episodes = path / "episodes"
        self.checkpoints = path / "checkpoints"
        self.incarnations = path / "incarnations"
        self.logs = path / "logs"
        self.model = path / "model"
        self.adapter = path / "adapter"

    def adopt(self, config: RunConfig) -> None:
        """Makes the folder this run's, unless it holds something else."""
        try:
            self.refuse_another_run(config)
            self.path.mkdir(parents=True, exist_ok=True)
            with replacing(self.config) as draft:
                draft.write_text(_HEADER + to_yaml(config), encoding="utf-8")
            for folder in (self.logs, self.episodes, self.checkpoints):
                folder.mkdir(exist_ok=True)
            self.metrics.touch()
        except OSError as error:
            raise PacelineError(f"cannot use output_dir {self.path}: {error.strerror}") from None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second launcher out. The lock ends with this process, however that ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            handle = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise PacelineError(f"cannot use output_dir {self.path}: {error.strerror}") from None
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PacelineError(f"another `paceline train` is running in {self.path}") from None
            yield
        finally:
            os.close(handle)

    def remove_drafts(self) -> None:
        """Clears away what `replacing` was writing when an earlier learner ended."""
        for draft in (*self.path.glob(_DRAFTS), *self.checkpoints.glob(_DRAFTS)):
            _remove(draft)

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:06d}"

    def saved_steps(self) -> list[int]:
        """Those that have a checkpoint, in order. A user's copy under another name is left alone."""
        numbers = (path.name.removeprefix("step-") for path in self.checkpoints.glob("step-*"))
        return sorted(int(number) for number in numbers if number.isdigit() and self.checkpoint(int(number)).exists())

    def episodes_of(self, step: int, eval_set: str = "") -> Path:
        return self.episodes / (f"eval-{eval_set}-{step:06d}.jsonl" if eval_set else f"step-{step:06d}.jsonl")

    def refuse_another_run(self, config: RunConfig) -> None:
        if all(path.match(_DRAFTS) for path in self.path.glob("*")):
            return
        if not (self.config.is_file() and self.config.read_bytes().startswith(_HEADER.encode())):
            raise PacelineError(f"{self.path} holds files that are not a Paceline run; choose another output_dir")
        if self.model.exists() and not self.saved_steps():
            raise PacelineError(
                f"{self.path} holds a finished run, and no checkpoint to go on from; choose another output_dir"
            )
        if not (read_rows(self.metrics) or self.saved_steps()):
            return  # It never finished a step, so the settings that stopped it may be put right.
        saved, given = dict(_flatten(read_yaml(self.config))), dict(_flatten(config.model_dump(mode="json")))
        if saved.get("revision") is None:
            del given["revision"]  # Pinning it is how to get back a model that has changed on the hub.
        for name in sorted(saved.keys() & given.keys()):
            if saved[name] != given[name] and not any(f"{name}.".startswith(f"{free}.") for free in _MAY_CHANGE):
                raise PacelineError(
                    f"{self.path} holds a different run, whose {name} is {saved[name]!r}, not {given[name]!r}; "
                    "choose another output_dir"
                )


def _flatten(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting by its dotted name. Settings that a later release adds are in neither's way."""
    if isinstance(value, list):
        yield name, f"a list of {len(value)}"
        value = dict(enumerate(value))
    else:
        yield name, "set" if isinstance(value, dict) else value
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from _flatten(inner, f"{name}.{key}" if name else str(key))


def draft_of(path: Path) -> Path:
    """A name that no other process uses, and that is cleared away if this one ends."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")


@contextlib.contextmanager
def replacing(path: Path, last_word: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yields a path to write a file or folder to, which takes `path`'s place only once it is whole and on disk.

    `last_word` is called just before that, and may raise to prevent it.
    """
    draft, old = draft_of(path), draft_of(path)
    try:
        yield draft
        for written in (*draft.rglob("*"), draft):
            _sync(written)
        last_word()
        if path.is_dir():
            path.rename(old)
        draft.replace(path)
        _sync(path.parent)
    finally:
        _remove(draft)
        _remove(old)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def to_line(row: Mapping[str, Any]) -> str:
    """Strict JSON, which has no NaN: a number that is not finite becomes null."""
    finite = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in row.items()
    }
    return json.dumps(finite) + "\n"


def read_rows(path: Path) -> list[dict[str, Any]]:
    """A JSON-lines file's rows, less a last one that a crash left unfinished."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

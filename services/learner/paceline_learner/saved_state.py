"""Which checkpoint a run goes on from: the newest that is whole, provided that it is of this data and this model."""

import contextlib
import hashlib
import itertools
import json
from pathlib import Path

import xxhash
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from paceline.errors import PacelineError, first_line
from paceline.logs import log
from paceline.model_files import WEIGHTS
from paceline.run_folder import RunFolder

FORMAT = 1


class State(BaseModel):
    """A checkpoint's `state.json`. The step is also the place in the data."""

    format: int = FORMAT
    step: int = 0
    updates: int = 0
    data: str
    """The training data's fingerprint."""
    model: str | None = None
    """The fingerprint of the files of the model that the run began from."""
    checksums: dict[str, str] = {}
    """Of each file of tensors."""


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def model_fingerprint(model: Path) -> str:
    weights = sorted(model.glob(WEIGHTS[0])) or sorted(model.glob(WEIGHTS[1]))
    return xxhash.xxh3_64_hexdigest(" ".join(map(checksum, [model / "config.json", *weights])).encode())


class _Damaged(Exception):
    pass


def refuse_changes(folder: RunFolder, start: State) -> None:
    """`start` is step 0 of the run that is asked for."""
    for step in folder.saved_steps()[-1:]:
        with contextlib.suppress(_Damaged):
            _state(folder.checkpoint(step), start)


def latest(folder: RunFolder, start: State) -> State:
    """Where the run stands. Damaged checkpoints are passed over, and renamed so that their steps can be saved again."""
    damaged: dict[Path, str] = {}
    for step in reversed(folder.saved_steps()):
        path = folder.checkpoint(step)
        try:
            state = _state(path, start)
            _verify(path, state, step)
        except _Damaged as cause:
            damaged[path] = f"the checkpoint {path} is damaged ({cause})"
            continue
        for path, problem in damaged.items():
            names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            log.warning("%s, and is kept as %s; going on from step %d", problem, kept.name, step)
        return state.model_copy(update={"model": start.model})
    if damaged:
        raise PacelineError(f"{'; '.join(damaged.values())}. There is no other; move it away to start again")
    return start


def _state(path: Path, start: State) -> State:
    try:
        fields = json.loads((path / "state.json").read_bytes())
        if fields["format"] > FORMAT:
            raise PacelineError(f"{path} has format {fields['format']}, which needs a newer Paceline")
        state = State.model_validate(fields)
    except (FileNotFoundError, ValidationError, ValueError, KeyError, TypeError) as error:
        raise _Damaged(f"state.json: {first_line(error)}") from None
    changes = {
        "data.train, or how its prompts are rendered,": state.data != start.data,
        "the content of `model`, its weights or its config.json,": state.model not in (None, start.model),
    }
    for what in itertools.compress(changes, changes.values()):
        raise PacelineError(f"{what} has changed since {path} was saved; put it back, or choose another output_dir")
    return state


def _verify(path: Path, state: State, step: int) -> None:
    if state.step != step:
        raise _Damaged(f"it says that it is of step {state.step}")
    for name in sorted({"tensors-00000.safetensors", *state.checksums, *(each.name for each in tensor_files(path))}):
        try:
            safe_open(path / name, "pt")
        except (FileNotFoundError, SafetensorError) as error:
            raise _Damaged(f"{name}: {first_line(error)}") from None
        if name in state.checksums and checksum(path / name) != state.checksums[name]:
            raise _Damaged(f"{name} does not match its checksum")


def tensor_files(path: Path) -> list[Path]:
    return sorted(path.glob("tensors-*.safetensors"))

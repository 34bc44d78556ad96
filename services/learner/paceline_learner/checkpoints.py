"""Checkpoints: whole fp32 tensors in safetensors files, so that any number of ranks can resume from them.

Only the first rank touches the files. Training waits while the tensors are copied to its memory; they are written
behind it. A checkpoint gets its name once it is whole and on disk.
"""

import contextlib
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from paceline.errors import PacelineError
from paceline.run_folder import RunFolder, replacing
from paceline_learner.ranks import Ranks
from paceline_learner.saved_state import State, checksum, tensor_files
from paceline_learner.threads import on_own_thread

if TYPE_CHECKING:
    from paceline_learner.trainer import Trainer

_FILE_BYTES = 1 << 27
_CGROUP_FILES = (("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"))

File = dict[str, Tensor]


class Checkpoints:
    """Loading and saving are collectives. `last_word` may raise to keep a whole checkpoint from getting its name."""

    def __init__(
        self, folder: RunFolder, ranks: Ranks, start: State, last_word: Callable[[], None] = lambda: None
    ) -> None:
        self._folder, self._ranks, self._start, self._last_word = folder, ranks, start, last_word
        self._writing = Future[None]()
        self._writing.set_result(None)

    def save(
        self, trainer: "Trainer", step: int, write_model: Callable[[Path], None] | None = None, last: bool = False
    ) -> Future[None]:
        """Returns once training may go on. On the first rank, the result says when and how the writing ends.

        No training waits for the `last`, so little memory is spent on it.
        """
        if not self._ranks.leads:
            deque(trainer.state(), 0)  # the first rank needs the others' parts
            return self._writing
        wait([self._writing])
        state = self._start.model_copy(update={"step": step, "updates": trainer.zero.updates})
        # Where the copies do not all fit, training waits for the disk to take the first ones.
        copies = queue.Queue[File | None](1 if last else max(1, _spare_memory() // 2 // _FILE_BYTES))
        self._writing = on_own_thread(self._write, state, iter(copies.get, None), write_model)
        for file in _in_files(trainer.state()):
            copies.put(file)
        copies.put(None)
        return self._writing

    def load(self, trainer: "Trainer") -> None:
        if not self._start.step:
            return
        path, ranks = self._folder.checkpoint(self._start.step), self._ranks
        files = [safe_open(file, "pt") for file in tensor_files(path)] if ranks.leads else []
        holders = {name: file for file in files for name in file.keys()}  # noqa: SIM118

        def read(name: str, shape: torch.Size) -> Tensor:
            if not ranks.leads:
                return ranks.share(torch.empty(shape)).to(ranks.device)
            if name not in holders or holders[name].get_slice(name).get_shape() != list(shape):
                raise PacelineError(f"{path} has no {name} of shape {list(shape)}: it is damaged, or `model` changed")
            return ranks.share(holders[name].get_tensor(name).float()).to(ranks.device)

        trainer.restore(read, self._start.updates)

    def _write(self, state: State, files: Iterator[File], write_model: Callable[[Path], None] | None) -> None:
        try:
            with replacing(self._folder.checkpoint(state.step), self._last_word) as draft:
                draft.mkdir()
                state.checksums = {}
                for index, tensors in enumerate(files):
                    save_file(tensors, path := draft / f"tensors-{index:05d}.safetensors")
                    state.checksums[path.name] = checksum(path)
                if write_model:
                    write_model(draft)
                (draft / "state.json").write_text(state.model_dump_json(indent=2))
        finally:
            deque(files, 0)  # after a failure, `save` must still get to its end


def _in_files(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[File]:
    file: File = {}
    for name, tensor in tensors:
        file[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        if sum(each.nbytes for each in file.values()) >= _FILE_BYTES:
            yield file
            file = {}
    if file:
        yield file


def _spare_memory() -> int:
    """In a container, the machine's free memory may be far more than this process is allowed."""
    spare = [psutil.virtual_memory().available]
    for names in _CGROUP_FILES:
        with contextlib.suppress(OSError, ValueError):
            limit, used = (int(Path("/sys/fs/cgroup", name).read_text()) for name in names)
            spare.append(limit - used)
    return min(spare)

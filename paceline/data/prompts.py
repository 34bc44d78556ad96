"""One epoch's prompts: the rows of one or more sources that fit, in the proportions asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from paceline.config.data import EvalSource, TrainSource
from paceline.data.tables import Table
from paceline.errors import PacelineError
from paceline.proto.reward_pb2 import Task

MAX_EPOCH = 50_000_000

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Prompt:
    token_ids: Sequence[int]
    task: Task


class Prompts:
    """Prompts in the order of their sources and rows; repeats of a row are neighbours. Shuffling is the caller's."""

    def __init__(self, parts: list[tuple[Table, Indices]], left_out: list[str], rendering: str) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(len(rows) for _, rows in parts)])
        self.left_out = left_out
        self.lengths = np.concatenate([table.lengths[rows] for table, rows in parts])
        digest = xxh3_128(rendering.encode())
        for table, rows in parts:
            digest.update(table.digests[rows].tobytes() + (table.source.system_prompt or "").encode())
        self.fingerprint = digest.hexdigest()

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Prompt:
        table, row = self._find(index)
        task = table.task(row)
        task.system_prompt = table.source.system_prompt or ""
        return Prompt(table.token_ids(row), task)

    def origin(self, index: int) -> str:
        """The file and row, for messages."""
        table, row = self._find(index)
        return table.origin(row)

    def tasks(self) -> Iterator[Task]:
        for table, rows in self._parts:
            for task, times in zip(table.tasks(), np.bincount(rows).tolist(), strict=False):
                yield from repeat(task, times)

    def _find(self, index: int) -> tuple[Table, int]:
        index = range(len(self))[index]
        part = int(np.searchsorted(self._starts, index, side="right")) - 1
        table, rows = self._parts[part]
        return table, int(rows[index - self._starts[part]])


class EvalPrompts(Prompts):
    """An evaluation set. Its source holds its sampling settings."""

    def __init__(self, source: EvalSource, table: Table, rows: Indices, left_out: list[str], rendering: str) -> None:
        super().__init__([(table, rows)], left_out, rendering)
        self.source = source


def mix(sources: Sequence[TrainSource], usable: Sequence[Indices], seed: int) -> list[Indices]:
    """The rows of each source that make up an epoch. None is taken twice before all are taken once."""
    pairs = list(zip(sources, usable, strict=True))
    # By weight, an epoch is just long enough to hold every row.
    scale = max(len(rows) / (source.weight or 1) for source, rows in pairs)
    sizes = [source.weight * scale if source.weight else source.count or len(rows) for source, rows in pairs]
    if sum(sizes) > max(MAX_EPOCH, sum(map(len, usable))):
        raise PacelineError(f"the weights or counts in data.train make an epoch of more than {MAX_EPOCH:,} prompts")
    chosen = []
    for place, (rows, size) in enumerate(zip(usable, sizes, strict=True)):
        passes, rest = divmod(round(size), len(rows))
        sample = np.random.default_rng([seed, place]).choice(rows, rest, replace=False)
        chosen.append(np.sort(np.concatenate([np.tile(rows, passes), sample])))
    return chosen

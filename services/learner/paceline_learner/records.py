"""Writes what happened: `metrics.jsonl`, `eval.jsonl`, `episodes/` and Prometheus."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from paceline.config import RunConfig
from paceline.logs import STEP, log
from paceline.proto.trajectory_pb2 import Group
from paceline.run_folder import RunFolder, read_rows, replacing, to_line
from paceline_learner import gauges, metrics
from paceline_learner.diagnosis import first_failure
from paceline_learner.trackers import Trackers
from paceline_learner.transcripts import transcript


class Records:
    def __init__(self, config: RunConfig, folder: RunFolder, done: int, check_fence: Callable[[], None]) -> None:
        """Forgets the steps after `done`: they will be trained again. With none done, the model may be another."""
        self._config, self._folder, self._check_fence = config, folder, check_fence
        self.last_step, self._trackers = done, Trackers(config, folder, done)
        last = done or -1
        self._metrics, self._evals = _Rows(folder.metrics, last), _Rows(folder.evals, last)
        for path in folder.episodes.glob("*-[0-9]*.jsonl"):
            if int(path.stem.rpartition("-")[2]) > last:
                path.unlink()
        self.evaluated = {(row["set"], row["step"]) for row in read_rows(folder.evals)}

    def step(self, row: dict[str, Any], groups: Sequence[Group]) -> None:
        self._episodes(self._folder.episodes_of(row["step"]), groups)
        self._metrics.append(row)
        self.last_step = row["step"]
        self._trackers.log(self.last_step, row)
        log.log(STEP, to_line(row).strip())
        gauges.show(row)

    def evaluation(self, name: str, step: int, groups: Sequence[Group]) -> None:
        self._episodes(self._folder.episodes_of(step, name), groups)
        results = metrics.of_evaluation(groups)
        self._evals.append({"step": step, "set": name, **results})
        self.evaluated.add((name, step))
        self._trackers.log(step, {f"eval/{name}/{key}": value for key, value in results.items()})
        if share := results["reward/failed_share"]:
            cause = first_failure(groups)
            log.warning(f"{share:.0%} of the answers to {name} could not be graded, and are left out: {cause}")

    def sync(self) -> None:
        """Raises unless every row so far is on disk."""
        self._metrics.sync()
        self._evals.sync()

    def close(self) -> None:
        self._trackers.close()

    def _episodes(self, path: Path, groups: Sequence[Group]) -> None:
        """A row for each of an evenly spread share of the groups."""
        self._check_fence()
        count = math.ceil(len(groups) * self._config.records.episodes)
        if kept := [groups[index * len(groups) // count] for index in range(count)]:
            try:
                path.write_text("".join(to_line(transcript(group, self._config)) for group in kept))
            except OSError as error:
                path.unlink(missing_ok=True)
                log.warning("cannot keep answers in %s: %s", path.parent, error.strerror)


class _Rows:
    """A file of JSON lines, cut back to a step. Rows that a full disk refuses wait in memory.

    The file is made anew and then held open, so whatever an older learner still writes goes to one with no name.
    """

    def __init__(self, path: Path, last: int) -> None:
        rows = read_rows(path)
        with replacing(path) as draft:
            draft.write_text("".join(to_line(row) for row in rows if row["step"] <= last))
        self._file, self._waiting, self._lock = path.open("ab", buffering=0), bytearray(), threading.Lock()

    def append(self, row: dict[str, Any]) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._waiting += to_line(row).encode()
            self._flush()

    def sync(self) -> None:
        with self._lock:
            self._flush()
        os.fsync(self._file.fileno())

    def _flush(self) -> None:
        while self._waiting:
            del self._waiting[: self._file.write(bytes(self._waiting))]

"""Writes what happened: `metrics.jsonl`, `eval.jsonl`, `episodes/` and Prometheus."""

import math
from collections.abc import Sequence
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
    def __init__(self, config: RunConfig, folder: RunFolder, done: int) -> None:
        """Forgets the steps after `done`: they will be trained again. With none done, the model may be another."""
        self._config, self._folder = config, folder
        self.last_step, self._trackers = done, Trackers(config, folder, done)
        last = done or -1
        for path in (folder.metrics, folder.evals):
            rows = read_rows(path)
            with replacing(path) as draft:
                draft.write_text("".join(to_line(row) for row in rows if row["step"] <= last))
        for path in folder.episodes.glob("*-[0-9]*.jsonl"):
            if int(path.stem.rpartition("-")[2]) > last:
                path.unlink()
        self.evaluated = {(row["set"], row["step"]) for row in read_rows(folder.evals)}

    def step(self, row: dict[str, Any], groups: Sequence[Group]) -> None:
        self._episodes(self._folder.episodes_of(row["step"]), groups)
        _append(self._folder.metrics, row)
        self.last_step = row["step"]
        self._trackers.log(self.last_step, row)
        log.log(STEP, to_line(row).strip())
        gauges.show(row)

    def evaluation(self, name: str, step: int, groups: Sequence[Group]) -> None:
        self._episodes(self._folder.episodes_of(step, name), groups)
        results = metrics.of_evaluation(groups)
        _append(self._folder.evals, {"step": step, "set": name, **results})
        self.evaluated.add((name, step))
        self._trackers.log(step, {f"eval/{name}/{key}": value for key, value in results.items()})
        if share := results["reward/failed_share"]:
            cause = first_failure(groups)
            log.warning(f"{share:.0%} of the answers to {name} could not be graded, and are left out: {cause}")

    def close(self) -> None:
        self._trackers.close()

    def _episodes(self, path: Path, groups: Sequence[Group]) -> None:
        """A row for each of an evenly spread share of the groups."""
        count = math.ceil(len(groups) * self._config.records.episodes)
        if kept := [groups[index * len(groups) // count] for index in range(count)]:
            path.write_text("".join(to_line(transcript(group, self._config)) for group in kept))


def _append(path: Path, row: dict[str, Any]) -> None:
    with path.open("a") as file:
        file.write(to_line(row))

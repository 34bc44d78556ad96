"""Training and evaluation on this machine, from start to summary."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paceline import model_files
from paceline.config import RunConfig
from paceline.config.records import RecordsConfig
from paceline.errors import PacelineError
from paceline.launch import cluster
from paceline.launch.display import Display, evaluations
from paceline.launch.memory import Shape
from paceline.launch.placement import Placement, describe, place, place_replicas, visible_gpus
from paceline.run_folder import RunFolder, read_rows


@dataclass(frozen=True)
class Result:
    """How a run ended."""

    model: Path | None
    """The trained model's folder; None if the run was stopped through its control API."""
    metrics: dict[str, Any]
    """The last row of `metrics.jsonl`."""


def train(config: RunConfig) -> Result:
    """On Ctrl-C it saves a checkpoint, stops everything, and lets the KeyboardInterrupt go on."""
    folder = RunFolder(config.output_dir)
    config.records.require_trackers()
    model_files.fetch(config.model, config.revision)
    if config.algorithm.reference:
        model_files.fetch(config.algorithm.reference, None)

    def placed() -> Placement:
        shown.say(f"training {config.model} in {folder.path}")
        shape = Shape.of(config) if (gpus := visible_gpus()) else None
        placement = place(config, gpus, shape)
        for line in describe(placement, shape) if shape else ():
            shown.say(line)
        return placement

    with Display(config.steps) as shown:
        cluster.run(config, placed, "learner", shown)
    rows = read_rows(folder.metrics)
    if len(rows) < config.steps:
        shown.say(f"stopped after step {len(rows)}; the same command resumes")
        return Result(None, rows[-1] if rows else {})
    for line in (*evaluations(folder), f"the model is in {folder.model}"):
        shown.say(line)
    return Result(folder.model, rows[-1])


def evaluate(config: RunConfig, output: Path | None) -> list[dict[str, Any]]:
    """Scores `config.model`, which may be a checkpoint, on each evaluation set. `config.output_dir` is not touched."""
    if not config.data.eval:
        raise PacelineError("there is nothing to evaluate on: set data.eval")
    if output and output.exists() and (output.is_file() or any(output.iterdir())):
        raise PacelineError(f"--output {output} is not an empty folder")
    model, changes = Path(config.model), dict[str, Any]()
    if (model / "model" / "config.json").is_file():  # a checkpoint, or a finished run
        changes = {"model": str(model / "model"), "revision": None}
    elif (model / "state.json").is_file():
        raise PacelineError(f"{model} has no model/, as it was saved with checkpoint.export off")
    config = config.model_copy(update=changes)
    model_files.fetch(config.model, config.revision)
    folder = RunFolder((output or Path(tempfile.mkdtemp(prefix="paceline-eval-"))).resolve())
    config = config.model_copy(update={"output_dir": folder.path, "max_lag": 0, "records": RecordsConfig(episodes=1)})
    with Display(None, stderr=True) as shown:
        shown.say(f"evaluating {config.model}; answers and logs go to {folder.path}")
        cluster.run(config, lambda: place_replicas(config, visible_gpus()), "evaluator", shown)
    return read_rows(folder.evals)

"""Runs first at each `docker compose up`: makes the secrets, checks the config and divides the machine."""

import os
import secrets
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import plan

from paceline import model_files
from paceline.config import RunConfig, load
from paceline.config.reading import to_yaml
from paceline.errors import PacelineError
from paceline.launch.memory import Shape
from paceline.launch.placement import Gpu, Placement, describe, place, visible_gpus
from paceline.run_folder import RunFolder, replacing
from paceline.terminal import printable

_PROJECT, _RUNS = Path("/project"), plan.WORK / "runs"


def make_secrets() -> None:
    """Once. Each has a volume of its own, which only the containers that need it mount."""
    password = secrets.token_hex(24)
    for path, text in {
        plan.TOKEN: secrets.token_hex(24),
        plan.REDIS_URL: f"redis://:{password}@redis:6379",
        # Redis saves nothing: the checkpoint is enough to go on from, and a deleted run leaves nothing behind.
        plan.REDIS_URL.with_name("redis.conf"): f'requirepass {password}\nsave ""\n',
        plan.SECRETS / "grafana/password": secrets.token_hex(24),
    }.items():
        if not path.exists():
            with replacing(path) as draft:
                draft.write_text(text)


def read_config() -> RunConfig:
    path = _PROJECT / os.environ["PACELINE_CONFIG"]
    if not path.is_file():
        raise PacelineError(
            f"PACELINE_PROJECT must be a folder that holds {os.environ['PACELINE_CONFIG']}; "
            "PACELINE_CONFIG gives that file another name"
        )
    try:
        overrides = shlex.split(os.environ["PACELINE_SETTINGS"])
    except ValueError as error:
        raise PacelineError(f"cannot read PACELINE_SETTINGS: {error}") from None
    config = load(RunConfig, path, [*overrides, f"rollout.replicas={os.environ['PACELINE_REPLICAS']}"])
    if _RUNS not in config.output_dir.parents:
        raise PacelineError(
            "under Compose, output_dir must be a folder in runs/, as nothing else outlasts the containers; "
            "change it, or set PACELINE_SETTINGS=output_dir=runs/NAME"
        )
    if config.learner.nodes > 1:
        raise PacelineError("Compose runs on one machine, so learner.nodes must be 1")
    if config.redis.url:
        raise PacelineError("Compose starts a Redis of its own, so redis.url must not be set")
    return config


def seats(placement: Placement, gpus: Sequence[Gpu]) -> dict[str, list[dict[str, str]]]:
    """Cards that the placement leaves idle are seats too, for replicas that are added later."""
    used = {gpu for each in (placement.learner, *placement.replicas) for gpu in each}
    idle, width = [gpu for gpu in gpus if gpu not in used], len(placement.replicas[0])
    spare = [idle[start : start + width] for start in range(0, len(idle) - width + 1, width)] if width else []
    return {
        "learner": [placement.seat("learner", placement.learner)],
        "rollout": [placement.seat("rollout", on) for on in (*placement.replicas, *spare)],
    }


def write_plan(wants_gpus: bool) -> None:
    config, gpus = read_config(), visible_gpus() if wants_gpus else []
    if wants_gpus and not gpus:
        raise PacelineError("torch finds no GPU: check the NVIDIA Container Toolkit, and that the driver runs CUDA 13")
    model_files.fetch(config.model, config.revision)
    shape = Shape.of(config) if gpus else None
    placement = place(config, gpus, shape)
    for line in describe(placement, shape) if shape else ():
        print(line)
    folder = RunFolder(config.output_dir)
    with folder.locked():
        folder.adopt(config)
    plan.offer(seats(placement, gpus))
    with replacing(plan.CONFIG) as draft:
        draft.write_text(to_yaml(placement.config), encoding="utf-8")
    plan.ENDED.unlink(missing_ok=True)
    print(printable(f"training {config.model} in ./{config.output_dir.relative_to(plan.WORK)}"))


def main(variant: str) -> None:
    make_secrets()
    for folder in (plan.FOLDER, _RUNS):
        if folder.stat().st_uid == 0:  # Docker has just made it.
            os.chown(folder, *plan.owner())
    plan.leave_root()
    (learner := plan.lock_of("learner", 0)).touch()
    if plan.held(learner):
        print("the run is under way, and keeps the settings that it started with until `docker compose stop`")
    else:
        write_plan(variant == "cuda")
    print(f"  run page    http://127.0.0.1:{os.environ['PACELINE_PORT']}/#token={plan.TOKEN.read_text()}")
    print(f"  Grafana     http://127.0.0.1:{os.environ['PACELINE_GRAFANA_PORT']}")
    print(f"  Prometheus  http://127.0.0.1:{os.environ['PACELINE_PROMETHEUS_PORT']}")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except PacelineError as error:
        sys.exit(printable(f"error: {error}"))

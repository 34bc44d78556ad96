"""`paceline serve`: one service in the foreground."""

import os
import sys
from typing import Annotated

import typer

from paceline.cli.arguments import ConfigFile, Overrides
from paceline.config import RunConfig, load
from paceline.config.reward import RewardServiceConfig
from paceline.logs import run_logged
from paceline.machine import may_have_gpu

app = typer.Typer(help="Run one service.", no_args_is_help=True)

Host = Annotated[str, typer.Option(help="The address to listen on. Off loopback, PACELINE_TOKEN must be set.")]
Port = Annotated[int, typer.Option(help="0 takes any free port.")]
Rewards = Annotated[list[str], typer.Option("--reward", help="A reward service's host:port. May be repeated.")]

# Libraries read these as they are imported.
_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "PYTHONWARNINGS": "ignore::FutureWarning",  # DeepSpeed would repeat some at every step
    # By default torch's idle threads spin for milliseconds, which is ruinous when other work wants the cores.
    "GOMP_SPINCOUNT": "3000",
}
# On CPU a step allocates and frees gigabytes, and faulting them in again takes as long as the arithmetic. So one heap,
# of huge pages, keeps what is freed. Without its caches of small blocks, that heap does not fragment.
_ALLOCATOR = {"hugetlb": 1, "mmap_max": 0, "trim_threshold": 1 << 40, "arena_max": 1, "tcache_count": 0, "mxfast": 0}
TUNABLES = ":".join(f"glibc.malloc.{name}={value}" for name, value in _ALLOCATOR.items())


@app.callback()
def _prepare(context: typer.Context) -> None:
    os.environ.update(_ENVIRONMENT | os.environ)
    if context.invoked_subcommand in ("learner", "rollout") and not ("GLIBC_TUNABLES" in os.environ or may_have_gpu()):
        os.environ["GLIBC_TUNABLES"] = TUNABLES
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])  # glibc reads it only as a process starts


@app.command()
def reward(
    config: ConfigFile, overrides: Overrides = None, host: Host = "127.0.0.1", grpc_port: Port = 0, http_port: Port = 0
) -> None:
    """Grade answers. Only the config's `reward` section is read."""
    settings = load(RewardServiceConfig, config, overrides or ())
    from paceline.service import Listen
    from paceline_reward.server import serve

    run_logged(lambda: serve(settings.reward, Listen(host, grpc_port, http_port)))


@app.command()
def rollout(
    config: ConfigFile,
    rewards: Rewards,
    overrides: Overrides = None,
    host: Host = "127.0.0.1",
    grpc_port: Port = 0,
    http_port: Port = 0,
) -> None:
    """Sample answers, as one replica."""
    settings = load(RunConfig, config, overrides or ())
    from paceline.service import Listen
    from paceline_rollout.server import serve

    run_logged(lambda: serve(settings, Listen(host, grpc_port, http_port), rewards))


@app.command()
def learner(
    config: ConfigFile,
    overrides: Overrides = None,
    rewards: Rewards = [],  # noqa: B006
    node: Annotated[int, typer.Option(min=0, help="Which of `learner.nodes` this machine is.")] = 0,
    host: Host = "127.0.0.1",
    grpc_port: Port = 0,
    http_port: Port = 0,
) -> None:
    """Train, with this machine's share of the ranks. Only node 0 needs Redis, --reward and the run folder."""
    settings = load(RunConfig, config, overrides or ())
    if not (rewards or node):
        raise typer.BadParameter("node 0 needs a reward service", param_hint="--reward")
    from paceline.service import Listen
    from paceline_learner.job import Job
    from paceline_learner.torchrun import serve

    job = Job(config=settings, listen=Listen(host, grpc_port, http_port), reward_addresses=rewards)
    run_logged(lambda: serve(job, node))


@app.command(hidden=True)
def evaluator(config: ConfigFile, rewards: Rewards, http_port: Port = 0) -> None:
    """Stand in for the learner during `paceline eval`."""
    settings = load(RunConfig, config)
    from paceline.service import Listen
    from paceline_learner.evaluator import serve
    from paceline_learner.job import Job

    run_logged(lambda: serve(Job(config=settings, listen=Listen(http_port=http_port), reward_addresses=rewards)))

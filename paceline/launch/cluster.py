"""Runs Redis and the three services on this machine until the learner ends."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from paceline import rpc
from paceline.config import RunConfig
from paceline.config.reading import to_yaml
from paceline.launch.display import Display
from paceline.launch.placement import Gpu, Placement
from paceline.launch.processes import OWN_TOKEN, PACELINE, Process, Processes, free_port
from paceline.launch.redis_server import start_redis
from paceline.launch.reward import start_reward
from paceline.launch.supervisor import Supervisor
from paceline.run_folder import RunFolder
from paceline.service import LOOPBACK, LOOPBACK_INTERFACE
from paceline.streams import URL_VARIABLE, connect


def run(config: RunConfig, place: Callable[[], Placement], lead: str, shown: Display) -> None:
    """`lead` is the service that owns the run. `place` is slow, and is called while the light services start."""
    folder = RunFolder(config.output_dir)
    if config.redis.url:
        with ThreadPoolExecutor() as thread:  # a notebook's own thread already has an event loop
            thread.submit(asyncio.run, _reach_redis(config)).result()
    with (
        folder.locked(),
        tempfile.TemporaryDirectory(prefix="paceline-") as private,
        Processes(folder.logs) as processes,
    ):
        folder.adopt(config)
        reward = start_reward(processes, folder.config)
        redis_url = config.redis.url or start_redis(processes, Path(private))
        placement, placed = place(), Path(private) / "config.yaml"
        placed.write_text(to_yaml(placement.config))

        def serve(name: str, service: str, on: Sequence[Gpu]) -> Process:
            port, environment = free_port(), _environment(placement, on, service) | {URL_VARIABLE: redis_url}
            command = [*PACELINE, "serve", service, str(placed), f"--reward={reward}", f"--http-port={port}"]
            return processes.start(name, command, environment, port)

        for index, on in enumerate(placement.replicas):
            serve(f"rollout-{index}", "rollout", on)
        leader = serve(lead, lead, placement.learner)
        if lead == "learner":
            # A token that the user chose outlives this run, so it is not shown.
            token = OWN_TOKEN if rpc.authorized(f"Bearer {OWN_TOKEN}") else f"${rpc.TOKEN_VARIABLE}"
            shown.say(f"watch it at {'https' if rpc.tls() else 'http'}://{LOOPBACK}:{leader.port}/#token={token}")
        Supervisor(processes, leader, shown).run()


async def _reach_redis(config: RunConfig) -> None:
    """A service would wait an hour for a Redis that is not there. Here, it is far likelier to be a mistake."""
    async with connect(config, patience=5):
        pass


def _environment(placement: Placement, gpus: Sequence[Gpu], service: str) -> dict[str, str]:
    config = placement.config
    defaults = {"VLLM_HOST_IP": LOOPBACK, "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE} if service == "rollout" else {}
    if config.learner.nodes == 1:
        defaults["NCCL_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    defaults |= placement.seat(service, gpus)
    return {name: value for name, value in defaults.items() if name == "CUDA_VISIBLE_DEVICES" or name not in os.environ}

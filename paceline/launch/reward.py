"""The reward service as a process of this machine."""

import asyncio
import tempfile
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from paceline.config.reading import to_yaml
from paceline.config.reward import RewardConfig, RewardServiceConfig
from paceline.errors import PacelineError
from paceline.launch.processes import PACELINE, Processes, free_port
from paceline.logs import log
from paceline.service import LOOPBACK

T = TypeVar("T")


def start_reward(processes: Processes, config_file: Path) -> str:
    """Starts the service and returns its gRPC address, without waiting for it to listen."""
    port, http_port = free_port(), free_port()
    options = [f"--grpc-port={port}", f"--http-port={http_port}"]
    processes.start("reward", [*PACELINE, "serve", "reward", str(config_file), *options], port=http_port)
    return f"{LOOPBACK}:{port}"


async def with_reward(config: RewardConfig, work: Callable[[str], Coroutine[Any, Any, T]]) -> T:
    """Runs `work` on the address of a private service, passing on that service's warnings, and its cause if it ends."""
    with tempfile.TemporaryDirectory(prefix="paceline-") as folder, Processes(Path(folder)) as processes:
        saved = Path(folder) / "config.yaml"
        saved.write_text(to_yaml(RewardServiceConfig(reward=config)), encoding="utf-8")
        working = asyncio.create_task(work(start_reward(processes, saved)))
        [service] = processes.started
        while not working.done():
            await asyncio.wait([working], timeout=0.1)
            for level, message in service.news():
                if level == "WARNING":
                    log.warning(message)
            if service.status is not None:
                working.cancel()
                raise PacelineError(service.cause())
        return await working

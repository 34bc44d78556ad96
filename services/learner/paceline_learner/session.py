"""Opens what the first rank holds while it lives: the service, the data, Redis and the records."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

import torch

from paceline import page, streams
from paceline.chat import Chat
from paceline.errors import PacelineError
from paceline.preflight import gradable_data
from paceline.run_folder import RunFolder
from paceline.service import Service
from paceline_learner.checkpoints import State, latest
from paceline_learner.coordinator import Coordinator
from paceline_learner.job import Job
from paceline_learner.publisher import Publisher
from paceline_learner.records import Records
from paceline_learner.schedule import Schedule


@dataclass(frozen=True)
class Session:
    service: Service
    chat: Chat
    coordinator: Coordinator
    state: State
    """Where the run stood when this start began."""


@contextlib.asynccontextmanager
async def open_session(job: Job, device: torch.device, trains: bool = True) -> AsyncIterator[Session]:
    config, service = job.config, Service("learner", job.listen)
    folder = RunFolder(config.output_dir)
    service.http.include_router(page.router(folder))
    async with service.running(), streams.connect(config) as redis, asyncio.TaskGroup() as tasks:
        chat = await asyncio.to_thread(Chat, config)
        data = await gradable_data(config, chat, job.reward_addresses)
        state = latest(folder, data.train.fingerprint)
        if state.step > config.steps:
            raise PacelineError(f"this run is already at step {state.step}, which is past steps: {config.steps}")
        incarnation = folder.next_incarnation()
        await redis.open_log(incarnation)
        with contextlib.closing(Records(config, folder, state.step)) as records:
            schedule = Schedule(config, data, state.step if trains else config.steps)
            coordinator = Coordinator(
                config, redis, schedule, Publisher(redis, incarnation, job.listen.reachable_host, device), records
            )
            service.http.include_router(coordinator.control.router(coordinator.status))
            background = tasks.create_task(coordinator.run())
            yield Session(service, chat, coordinator, state)
            background.cancel()

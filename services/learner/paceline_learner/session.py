"""Opens what the first rank holds while it lives: the service, the data, Redis and the records."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

import torch

from paceline import page, streams
from paceline.chat import Chat
from paceline.errors import PacelineError
from paceline.model_files import fetch
from paceline.preflight import gradable_data
from paceline.run_folder import RunFolder
from paceline.seeds import derive
from paceline.service import Service
from paceline_learner.coordinator import Coordinator
from paceline_learner.incarnation import Incarnation
from paceline_learner.intake import Intake
from paceline_learner.job import Job
from paceline_learner.publisher import Publisher
from paceline_learner.records import Records
from paceline_learner.saved_state import State, latest, model_fingerprint, refuse_changes
from paceline_learner.schedule import Schedule

# These change neither what is sampled nor what is learnt.
_IDLE_SETTINGS = {"checkpoint", "hub", "records", "learner", "rollout", "redis"}


@dataclass
class Session:
    service: Service
    chat: Chat
    incarnation: Incarnation
    coordinator: Coordinator
    state: State
    """Where the run stood when this start began."""
    keeps_log: bool = False
    """Whether the trajectory log outlasts an orderly end, for a later start to replay."""


@contextlib.asynccontextmanager
async def open_session(job: Job, device: torch.device, trains: bool = True) -> AsyncIterator[Session]:
    config, service = job.config, Service("learner", job.listen)
    folder = RunFolder(config.output_dir)
    service.http.include_router(page.router(folder))
    async with service.running(), streams.connect(config) as redis:
        model = asyncio.create_task(asyncio.to_thread(lambda: model_fingerprint(fetch(config.model, config.revision))))
        chat = await asyncio.to_thread(Chat, config)
        data = await gradable_data(config, chat, job.reward_addresses)
        start = State(data=data.train.fingerprint, model=await model)
        # A learner that could not go on with the run must not fence out one that can.
        refuse_changes(folder, start)
        if (saved := max(folder.saved_steps(), default=0)) > config.steps:
            raise PacelineError(f"this run is already at step {saved}, which is past steps: {config.steps}")
        sources = (start.model_dump_json(), *(prompts.fingerprint for prompts in data.evals.values()))
        incarnation = Incarnation(folder, f"{derive(config.model_dump_json(exclude=_IDLE_SETTINGS), *sources):016x}")
        await redis.open_log(incarnation.name, incarnation.predecessor)
        state = await asyncio.to_thread(latest, folder, start)
        schedule = Schedule(config, data, state.step if trains else config.steps)
        intake = Intake(redis, schedule, incarnation, config.redis.log_bytes)
        await intake.replay()
        publisher = Publisher(redis, incarnation.name, job.listen.reachable_host, device)
        with contextlib.closing(Records(config, folder, state.step, incarnation.check)) as records:
            coordinator = Coordinator(config, schedule, intake, publisher, records)
            service.http.include_router(coordinator.control.router(coordinator.status))
            async with asyncio.TaskGroup() as tasks:
                background = tasks.create_task(coordinator.run())
                yield (session := Session(service, chat, incarnation, coordinator, state))
                background.cancel()
        if not session.keeps_log:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(intake.discard(), 3)

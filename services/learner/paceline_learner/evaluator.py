"""A learner that only evaluates: it publishes the model as version 0, and so needs no optimizer and no GPU."""

import asyncio

import torch

from paceline.model.loading import dtype_for, load_model, saved_tensors
from paceline.weights import Buffer, Weights
from paceline_learner.job import Job
from paceline_learner.session import open_session


async def serve(job: Job) -> None:
    config = job.config
    async with open_session(job, torch.device("cpu"), trains=False) as session:
        dtype = dtype_for(config, torch.device(config.rollout.device or "cpu"))
        buffer = await asyncio.to_thread(
            lambda: Buffer.of(saved_tensors(load_model(config.model, config.revision, dtype, config.trust_remote_code)))
        )
        await session.coordinator.publish(0, Weights(buffer))
        await session.coordinator.finish_evaluations()

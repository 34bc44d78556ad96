"""A real engine behind its real gRPC service, and the learner's own sender to push to it."""

import asyncio
import contextlib
import itertools

import torch

from paceline.chat import Chat
from paceline.link import gpu_id
from paceline.model.loading import saved_tensors
from paceline.proto import rollout_pb2, rollout_pb2_grpc
from paceline.proto.trajectory_pb2 import Sampling
from paceline.service import LOOPBACK, Listen, Service
from paceline.weights import Buffer, Weights
from paceline_learner.feed import Feed
from paceline_rollout.receiver import Receiver
from paceline_rollout.server import start_engine

OWNER = "1-test"
CPU = torch.device("cpu")
HERE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def weights_of(model):
    return Weights(Buffer.of(saved_tensors(model)))


class Pushed:
    def __init__(self, receiver, feed, chat):
        self.receiver, self.engine, self.feed, self.chat = receiver, receiver.engine, feed, chat
        self._versions = itertools.count()

    async def push(self, model):
        """Takes a model or its `Weights`, and returns the version that it was given."""
        version = next(self._versions)
        await self.feed.push(model if isinstance(model, Weights) else weights_of(model), version)
        return version

    async def sample(self, prompt, seeds=range(4), **sampling):
        settings = {"max_tokens": 12, "temperature": 1.0, "top_p": 1.0} | sampling
        return await self.engine.sample(prompt, list(seeds), Sampling(**settings))


@contextlib.asynccontextmanager
async def pushed_engine(config, device=HERE, sender_device=CPU, shares_memory=False):
    service, receiver, chat = Service("rollout", Listen()), Receiver(LOOPBACK, device), Chat(config)
    rollout_pb2_grpc.add_RolloutServicer_to_server(receiver, service.grpc)
    receiver.engine = start_engine(config, chat, device)
    receiver.owner = lambda: asyncio.sleep(0, OWNER)
    async with service.running():
        replica = rollout_pb2.Replica(name="test", address=service.grpc_address, gpu=gpu_id(device))
        feed = Feed(replica, OWNER, LOOPBACK, sender_device)
        feed.shares_memory = shares_memory
        try:
            yield Pushed(receiver, feed, chat)
        finally:
            await feed.close()
            receiver.engine.close()

"""Pushes weights to one replica."""

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

import grpc
import torch

from paceline import link, rpc
from paceline.logs import log
from paceline.proto.rollout_pb2 import LinkRequest, Manifest, Replica, SleepRequest
from paceline.proto.rollout_pb2_grpc import RolloutStub
from paceline.weights import Weights
from paceline_learner.threads import on_own_thread

SWAP_SECONDS = 900

T = TypeVar("T")


def _on_own_thread(work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
    """In a shared pool, transfers to a few frozen replicas would hold up all the others."""
    return asyncio.wrap_future(on_own_thread(work, *arguments))


class Feed:
    """The learner's end of one replica's link."""

    def __init__(self, replica: Replica, incarnation: str, host: str, device: torch.device) -> None:
        self._replica, self._incarnation, self._host, self._device = replica, incarnation, host, device
        self._channel = rpc.channel([replica.address])
        self._stub = RolloutStub(self._channel)
        self._linked = False
        self._link: link.Link | None = None
        self.shares_memory = replica.address.rpartition(":")[0] == host
        """Until the replica says that it cannot."""

    async def push(self, weights: Weights, version: int) -> None:
        """Returns once the replica samples from these weights. After a failure, the next push makes a new link."""
        manifest = Manifest(
            incarnation=self._incarnation, version=version, trained=weights.trained.part, lora_scale=weights.lora_scale
        )
        buffers = [weights.trained]
        if weights.frozen and not self._linked:
            manifest.frozen.CopyFrom(weights.frozen.part)
            buffers.insert(0, weights.frozen)
        buckets = sum(math.ceil(buffer.part.size / link.BUCKET_BYTES) for buffer in buffers)
        deadline = buckets * link.TIMEOUT.total_seconds() + SWAP_SECONDS
        try:
            if not self._linked:
                await self._connect()
            carrying = [_on_own_thread(self._link.carry, *(each.data for each in buffers))] if self._link else []
            await asyncio.gather(self._stub.Push(manifest, timeout=deadline, metadata=rpc.credentials()), *carrying)
        except BaseException as error:
            self._disconnect()
            # A replica that was only frozen may yet read it.
            weights.trained.memory.reusable = False
            if not (self.shares_memory and failed_with(error, grpc.StatusCode.NOT_FOUND)):
                raise
            self.shares_memory = False
            await self.push(weights, version)

    async def sleep(self) -> None:
        request = SleepRequest(incarnation=self._incarnation)
        await self._stub.Sleep(request, timeout=SWAP_SECONDS, metadata=rpc.credentials())

    async def close(self) -> None:
        self._disconnect()
        await self._channel.close()

    async def _connect(self) -> None:
        backend = link.backend_between(link.gpu_id(self._device), self._replica.gpu, self.shares_memory)
        log.info("linking to %s over %s", self._replica.name, backend)
        request, store = (
            (LinkRequest(backend=backend), None) if backend == link.IN_MEMORY else link.invite(self._host, backend)
        )
        request.incarnation = self._incarnation
        asked = self._stub.Link(request, timeout=link.TIMEOUT.total_seconds(), metadata=rpc.credentials())
        if store is None:
            await asked
        else:
            _, self._link = await asyncio.gather(
                asked, _on_own_thread(link.Link, request, self._host, self._device, store)
            )
        self._linked = True

    def _disconnect(self) -> None:
        if self._link:
            self._link.close()
        self._link, self._linked = None, False


def failed_with(error: BaseException, code: grpc.StatusCode) -> bool:
    return isinstance(error, grpc.aio.AioRpcError) and error.code() == code

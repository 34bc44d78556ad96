"""The replica's gRPC service: takes pushes from the learner and hands whole versions to the engine."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import torch
from prometheus_client import Gauge

from paceline.errors import PacelineError, summary
from paceline.link import IN_MEMORY
from paceline.link import Link as WeightLink
from paceline.logs import log
from paceline.proto.rollout_pb2 import Done, LinkRequest, Manifest, SleepRequest
from paceline.proto.rollout_pb2_grpc import RolloutServicer
from paceline_rollout.engines import Engine
from paceline_rollout.staging import Staging

_VERSION = Gauge("paceline_rollout_weights_version", "The version of the weights being sampled from")

Context = grpc.aio.ServicerContext[Any, Any]


class Receiver(RolloutServicer):
    engine: Engine
    """Set once it has started, which is before the learner hears of this replica."""

    def __init__(self, host: str, device: torch.device) -> None:
        self.current: Manifest | None = None
        """What the engine samples from. None before the first push and while asleep."""
        self.owner: Callable[[], Awaitable[str]] | None = None
        """Once the engine has started, says which incarnation of the learner owns the run. No other is obeyed."""
        self.changed = asyncio.Event()
        self.broken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Fails when a swap has, after which the replica must end."""
        self._host, self._device = host, device
        self._staging: Staging | None = None
        self._links = 0
        """Counts the requests for one. What comes over any but the newest is late, and is dropped."""
        self._swapping = asyncio.Lock()

    async def Link(self, request: LinkRequest, context: Context) -> Done:
        await self._obey(request.incarnation, context)
        if self._staging:
            self._staging.close()
        self._staging = None
        number = self._links = self._links + 1
        made = None
        if request.backend != IN_MEMORY:
            made = await asyncio.to_thread(WeightLink, request, self._host, self._device)
        if number == self._links:
            self._staging = Staging(made)
        return Done()

    async def Push(self, manifest: Manifest, context: Context) -> Done:
        await self._obey(manifest.incarnation, context)
        # Only a push that ends well gives the staging area back, so no later one shares it with a stray write.
        staging, self._staging, number = self._staging, None, self._links
        if staging is None:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "there is no link to push over")
        try:
            staged = await asyncio.to_thread(staging.receive, manifest)
        except OSError as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"cannot map the weights: {error}")
        except (RuntimeError, PacelineError) as error:
            log.info("dropped a push, and kept the weights in use: %s", summary(error))
            staging.close()
            await context.abort(grpc.StatusCode.ABORTED, summary(error))

        async def swap() -> bool:
            async with self._swapping:
                if number != self._links:
                    return False
                try:
                    await self.engine.load(staged)
                except Exception as error:
                    self.broken.set_exception(error)
                    raise
                self.current = manifest
                if number == self._links:
                    self._staging = staging
                _VERSION.set(manifest.version)
                self.changed.set()
                return True

        # A learner that hangs up must not leave the swap half done.
        if not await asyncio.shield(swap()):
            await context.abort(grpc.StatusCode.ABORTED, "a newer link has taken this one's place")
        return Done()

    async def Sleep(self, request: SleepRequest, context: Context) -> Done:
        await self._obey(request.incarnation, context)
        async with self._swapping:
            self.current = None
            await self.engine.sleep()
        return Done()

    async def _obey(self, incarnation: str, context: Context) -> None:
        if not (incarnation and self.owner and incarnation == await self.owner()):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "the caller is not the learner that owns this run")

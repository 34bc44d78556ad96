"""Keeps every live replica at the newest version. Each has a task and a link of its own, so none waits for another."""

import asyncio
import time
from collections.abc import Callable

import grpc
import torch
from prometheus_client import Gauge, Histogram

from paceline.errors import summary
from paceline.logs import log
from paceline.proto.rollout_pb2 import Replica
from paceline.streams import Streams
from paceline.weights import Weights
from paceline_learner.feed import SWAP_SECONDS, Feed, failed_with

_REPLICAS = Gauge("paceline_learner_replicas", "Live rollout replicas")
_PUSH_SECONDS = Histogram("paceline_learner_push_seconds", "Time from the start of a push until its replica uses it")


class Publisher:
    def __init__(self, streams: Streams, incarnation: str, host: str, device: torch.device) -> None:
        self._streams, self._incarnation, self._host, self._device = streams, incarnation, host, device
        self._newest: tuple[int, Weights] | None = None
        self._asleep = False
        self._changed = asyncio.Condition()
        self._feeding: dict[str, asyncio.Task[None]] = {}
        self._sleeping: set[str] = set()
        self.delivered = False
        """Whether any replica has had a push."""

    @property
    def replicas(self) -> int:
        return len(self._feeding)

    async def publish(self, version: int, weights: Weights) -> None:
        """Returns at once. A replica that is still busy with an older push skips to the newest."""
        async with self._changed:
            self._newest, self._asleep = (version, weights), False
            self._changed.notify_all()

    def withdraw(self) -> None:
        """Starts no further push until the next `publish`, whose weights can then take the old ones' memory."""
        self._newest = None

    async def sleep(self) -> None:
        """Returns when every replica has given up its GPU memory."""
        async with self._changed, asyncio.timeout(2 * SWAP_SECONDS):
            self._asleep = True
            self._changed.notify_all()
            await self._changed.wait_for(lambda: self._sleeping >= self._feeding.keys())

    async def run(self, on_news: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                living = {replica.name: replica for replica in await self._streams.replicas()}
                async with self._changed:
                    for name in self._feeding.keys() - living.keys():
                        log.warning("the replica %s is gone%s", name, "" if living else "; waiting for another")
                        self._feeding.pop(name).cancel()
                        self._changed.notify_all()
                    for name in living.keys() - self._feeding.keys():
                        self._feeding[name] = tasks.create_task(self._keep_fed(living[name], on_news))
                _REPLICAS.set(len(living))
                await asyncio.sleep(1 if living else 0.1)

    async def _keep_fed(self, replica: Replica, on_news: Callable[[], None]) -> None:
        feed, has = Feed(replica, self._incarnation, self._host, self._device), None

        def behind() -> bool:
            return self._newest is not None and self._newest[0] != has

        def restless() -> bool:
            return self._asleep and replica.name not in self._sleeping

        try:
            while True:
                async with self._changed:
                    self._changed.notify_all()
                    await self._changed.wait_for(lambda: restless() or (behind() and not self._asleep))
                try:
                    if restless():
                        await feed.sleep()
                        self._sleeping.add(replica.name)
                        has = None  # only a push wakes it
                    else:
                        self._sleeping.discard(replica.name)
                        has = await self._push_newest(feed)
                        on_news()
                except (grpc.RpcError, RuntimeError) as error:
                    cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else summary(error)
                    log.warning("cannot reach the replica %s, and will try again: %s", replica.name, cause)
                    if restless() and failed_with(error, grpc.StatusCode.UNAVAILABLE):
                        self._sleeping.add(replica.name)  # or it would hold up a last checkpoint
                    else:
                        await asyncio.sleep(1)
                    has = None
        finally:
            self._sleeping.discard(replica.name)
            await feed.close()

    async def _push_newest(self, feed: Feed) -> int:
        assert self._newest
        (version, weights), started = self._newest, time.monotonic()
        await feed.push(weights, version)
        _PUSH_SECONDS.observe(time.monotonic() - started)
        log.info("pushed version %d in %.3f s", version, time.monotonic() - started)
        self.delivered = True
        return version

"""A replica's life: announce itself, claim slots, fill them, and hand back what is left at the end."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from prometheus_client import Counter, Gauge

from paceline.errors import Setback, is_out_of_memory, summary
from paceline.proto import rollout_pb2
from paceline.proto.trajectory_pb2 import Episode, Group, Slot
from paceline.streams import LEASE_SECONDS, Streams, slot_id
from paceline_rollout.receiver import Receiver

_GROUPS = Counter("paceline_rollout_groups", "Groups appended to the trajectory stream")
_TOKENS = Counter("paceline_rollout_tokens", "Tokens in those groups")
_SLOTS = Gauge("paceline_rollout_slots", "Slots being worked on")

STALL_SECONDS = 1800
"""A replica that holds slots, and for this long neither draws a token nor finishes a group, has hung."""
DRAIN_SECONDS = 20
"""Within the half minute that Kubernetes and most spot markets give."""


class Replica:
    def __init__(
        self,
        entry: rollout_pb2.Replica,
        streams: Streams,
        receiver: Receiver,
        run_group: Callable[[Slot], Awaitable[list[Episode]]],
        max_episodes: int,
    ) -> None:
        self._entry, self._streams, self._receiver = entry, streams, receiver
        self._run_group, self._max_episodes = run_group, max_episodes
        self._held: dict[str, tuple[Slot, asyncio.Task[None]]] = {}
        self._look_again = receiver.changed
        self._draining = asyncio.Event()

    def drain(self) -> None:
        """Takes no more slots, and ends once those that it holds are filled or handed back."""
        self._draining.set()

    async def run(self) -> None:
        """Works until it is drained or something breaks."""
        crashed = True
        try:
            async with asyncio.TaskGroup() as tasks:
                chores = [self._beat(), self._listen(), self._claim(tasks), self._watch_engine()]
                running = [tasks.create_task(chore) for chore in chores]
                await self._draining.wait()
                if self._held:
                    await asyncio.wait([task for _, task in self._held.values()], timeout=DRAIN_SECONDS)
                for task in (*running, *(task for _, task in self._held.values())):
                    task.cancel()
            crashed = False
        finally:
            # If Redis has gone too, the leases run out by themselves.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._streams.leave(self._entry.name, crashed), 3)

    async def _watch_engine(self) -> None:
        await self._receiver.broken

    async def _claim(self, tasks: asyncio.TaskGroup) -> None:
        alone = False
        while await self._look_again.wait():
            self._look_again.clear()
            if (weights := self._receiver.current) and not (self._draining.is_set() or (alone and self._held)):
                room = self._max_episodes - sum(slot.size for slot, _ in self._held.values())
                name, held = self._entry.name, len(self._held)
                slots, alone = await self._streams.claim(name, weights.incarnation, weights.version, held, room)
                for slot in slots:
                    self._drop(slot_id(slot))
                    self._held[slot_id(slot)] = slot, tasks.create_task(self._fill(slot))
            _SLOTS.set(len(self._held))

    async def _fill(self, slot: Slot) -> None:
        try:
            episodes = await self._run_group(slot)
        except Exception as error:  # the cause may be this slot, which a fresh replica would not be given for ever
            memory = "the sampler ran out of memory: lower rollout.max_episodes"
            raise Setback(memory if is_out_of_memory(error) else summary(error)) from error
        if await self._streams.append(Group(slot=slot, episodes=episodes, replica=self._entry.name)):
            _GROUPS.inc()
            _TOKENS.inc(sum(len(episode.token_ids) for episode in episodes))
        del self._held[slot_id(slot)]
        self._look_again.set()

    def _drop(self, lost: str) -> None:
        if lost in self._held:
            self._held.pop(lost)[1].cancel()

    async def _listen(self) -> None:
        async for _ in self._streams.postings():
            self._look_again.set()

    async def _beat(self) -> None:
        progress, since = None, time.monotonic()
        while True:
            asked = dict(self._held)
            for lost in await self._streams.beat(self._entry, list(asked)):
                if self._held.get(lost) is asked[lost]:  # and not claimed again since
                    self._drop(lost)
                    self._look_again.set()
            now = (self._receiver.engine.outputs, list(self._held))
            if now != progress or not self._held:
                progress, since = now, time.monotonic()
            elif time.monotonic() - since > STALL_SECONDS:
                raise Setback(f"the engine has produced nothing for {STALL_SECONDS} seconds")
            await asyncio.sleep(LEASE_SECONDS / 5)

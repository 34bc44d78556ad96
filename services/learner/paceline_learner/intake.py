"""The learner's end of Redis: slots go out, groups come in, and the log keeps what a resume would replay.

Only the schedule says that a slot is done. Whatever it awaits, and Redis does not have, is posted again. The log
holds only groups that the schedule took, so replaying it gives the same steps.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import prometheus_client as prometheus

from paceline.logs import log
from paceline.proto.trajectory_pb2 import Slot
from paceline.streams import SET_ASIDE, Entry, Streams, is_tombstone, slot_id
from paceline_learner.incarnation import Incarnation
from paceline_learner.schedule import Schedule, flaw

_SLOTS = prometheus.Gauge("paceline_learner_slots", "Open slots", ["state"])
_LOG_BYTES = prometheus.Gauge("paceline_learner_log_bytes", "The size of the trajectory log")
_REPLAYED = prometheus.Counter("paceline_learner_replayed_groups", "Groups found in the log on starting")
_REFUSED = prometheus.Counter("paceline_learner_refused_groups", "Groups that were malformed or outside the lag")
_TOMBSTONES = prometheus.Counter("paceline_learner_tombstones", "Slots set aside for killing replicas")

_AUDIT_SECONDS = 1


class Intake:
    def __init__(self, redis: Streams, schedule: Schedule, incarnation: Incarnation, log_bytes: int) -> None:
        self._redis, self._schedule, self._incarnation, self._log_bytes = redis, schedule, incarnation, log_bytes
        self._outbox = asyncio.Queue[list[Slot]]()
        self._logged: defaultdict[int, list[bytes]] = defaultdict(list)
        """The ids of the log's entries, by the step whose checkpoint makes them needless."""
        self._sizes = Counter[int]()
        self._was_over = False
        self.keep_after = 0
        """The step of the oldest checkpoint that a resume might start from."""
        self.last_group = time.monotonic()
        self.queued = self.leased = 0

    async def replay(self) -> None:
        """Gives the schedule what it can use of an earlier learner's log. The rest goes before anything is posted."""
        entries = await self._redis.read()
        usable = self._schedule.replay([entry.group for entry in entries])
        await self._keep(entries, usable)
        if count := self._schedule.logged_groups:
            _REPLAYED.inc(count)
            log.info("replaying %d groups from the log", count)

    def post(self, slots: Iterable[Slot]) -> None:
        """Returns at once, so that the loop can save and stop while Redis is away."""
        if listed := list(slots):
            self._outbox.put_nowait(listed)

    async def run(self, on_news: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send())
            audited = time.monotonic()
            while True:
                if time.monotonic() - audited > _AUDIT_SECONDS:
                    await self._audit()
                    audited = time.monotonic()
                else:
                    await self._take_in(wait=True)
                on_news()

    async def count_slots(self) -> set[str]:
        """Brings `queued` and `leased` up to date, and returns the ids of both."""
        queued, leased = await self._redis.open_slots()
        self.queued, self.leased = len(queued), len(leased)
        _SLOTS.labels("queued").set(self.queued)
        _SLOTS.labels("leased").set(self.leased)
        return queued | leased

    async def discard(self) -> None:
        """Leaves nothing to replay, and no slot for replicas to work on."""
        self._incarnation.check()
        await self._redis.open_log(self._incarnation.name)
        self._logged.clear()
        self._sizes.clear()

    async def _send(self) -> None:
        while True:
            await self._redis.post(self._incarnation.name, await self._outbox.get())
            self._outbox.task_done()

    async def _take_in(self, wait: bool) -> None:
        entries = await self._redis.read(wait)
        await self._keep(entries, [self._accept(entry) for entry in entries])

    def _accept(self, entry: Entry) -> bool:
        group, slot = entry.group, entry.group.slot
        if problem := flaw(group):
            _REFUSED.inc()
            log.warning("refused a group from the replica %r: %s", group.replica, problem)
        if problem or not self._schedule.awaits(slot):
            return False
        if is_tombstone(group):
            _TOMBSTONES.inc()
            log.warning("%s is set aside at step %d: %s", self._schedule.origin(slot), slot.step, SET_ASIDE)
        self.last_group = time.monotonic()
        self.post(self._schedule.accept(group))
        return True

    async def _keep(self, entries: list[Entry], wanted: list[bool]) -> None:
        for entry in (entry for entry, keep in zip(entries, wanted, strict=True) if keep):
            # An evaluation of a version may still be running when that version's checkpoint is whole.
            step = entry.group.slot.step + bool(entry.group.slot.eval_set)
            self._logged[step].append(entry.id)
            self._sizes[step] += entry.size
        unwanted = [entry.id for entry, keep in zip(entries, wanted, strict=True) if not keep]
        await self._redis.forget(self._incarnation.name, unwanted)

    async def _audit(self) -> None:
        owner = await self._redis.owner()
        self._incarnation.check(owner)
        if owner != self._incarnation.name:
            log.warning("Redis has lost this run's slots and log; the open slots are posted again")
            await self.discard()
        # In this order, a slot that is closed meanwhile is seen either as open or in the log.
        awaited = self._schedule.awaited()
        await self._outbox.join()
        still_open = await self.count_slots()
        await self._take_in(wait=False)
        self.post(slot for slot in awaited if slot_id(slot) not in still_open and self._schedule.awaits(slot))

        await self._drop([step for step in self._logged if step <= self.keep_after])
        while self._sizes.total() > self._log_bytes:
            if not self._was_over:
                log.warning("the log has passed redis.log_bytes, so after a crash its steps would be sampled again")
            self._was_over = True
            await self._drop([min(self._logged)])
        _LOG_BYTES.set(self._sizes.total())

    async def _drop(self, steps: list[int]) -> None:
        ids = [entry_id for step in steps for entry_id in self._logged.pop(step)]
        for step in steps:
            del self._sizes[step]
        await self._redis.forget(self._incarnation.name, ids)

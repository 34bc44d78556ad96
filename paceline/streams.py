"""Everything that is kept in Redis: open slots, their leases, the trajectory log and the live replicas.

`streams.lua` holds the rules. Redis may go away and come back, with or without its data: every call waits for it.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import redis.asyncio as redis
from google.protobuf.message import DecodeError
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from paceline.config import RunConfig
from paceline.errors import PacelineError, Setback
from paceline.logs import log
from paceline.proto.reward_pb2 import Score
from paceline.proto.rollout_pb2 import Replica
from paceline.proto.trajectory_pb2 import Episode, Group, Slot
from paceline.seeds import derive

URL_VARIABLE = "PACELINE_REDIS_URL"
LEASE_SECONDS = 10.0
"""How long a silent replica keeps its slots, and its place among the living."""
PATIENCE_SECONDS = 3600.0
SET_ASIDE = "three replicas died while sampling this prompt, the last with nothing else to do"
"""The failure of each episode in a tombstone."""

_KEYS = ("owner", "slots", "queue", "leases", "holders", "deaths", "log", "replicas", "heartbeats", "clock")
_SCRIPT = Path(__file__).with_suffix(".lua").read_text()
_READ_ENTRIES = 64
_REPLY_SECONDS = 15


def slot_id(slot: Slot) -> str:
    """Unique in a run."""
    return f"{slot.min_version}:{slot.size}:{slot.step}:{slot.index}:{slot.attempt}:{slot.eval_set}"


def is_tombstone(group: Group) -> bool:
    return group.episodes[0].score.failure == SET_ASIDE


@dataclass(frozen=True)
class Entry:
    """Of the trajectory log. Bytes that are no group at all read as an empty one."""

    id: bytes
    group: Group
    size: int

    @classmethod
    def parse(cls, entry_id: bytes, fields: dict[bytes, bytes]) -> "Entry":
        group = Group()
        with contextlib.suppress(DecodeError, KeyError):
            if b"tombstone" in fields:
                slot = Slot.FromString(fields[b"tombstone"])
                group = Group(slot=slot, episodes=[Episode(score=Score(failure=SET_ASIDE))] * slot.size)
            else:
                group = Group.FromString(fields[b"group"])
        return cls(entry_id, group, sum(map(len, fields.values())))


class Streams:
    """One run's keys. Runs with different folders can share a server."""

    def __init__(self, client: redis.Redis, place: str, run: str, patience: float) -> None:
        self._client, self._place, self._patience = client, place, patience
        self._keys = {key: f"paceline:{{{run}}}:{key}" for key in _KEYS}
        self._script = client.register_script(_SCRIPT)
        self._cursor = b"0-0"
        self._complained = -float("inf")

    async def owner(self) -> str:
        """The incarnation whose slots and log these are. Empty if Redis has lost them."""
        return (await self._patiently(lambda: self._client.get(self._keys["owner"])) or b"").decode()

    async def open_log(self, incarnation: str, predecessor: str = "") -> None:
        """Takes the run over, with no slot open. The log is kept only if it is the predecessor's."""
        await self._run("open", incarnation, predecessor)
        self._cursor = b"0-0"

    async def post(self, incarnation: str, slots: Iterable[Slot]) -> None:
        """A slot that is already open stays as it is."""
        fields = (field for slot in slots for field in (slot_id(slot), slot.SerializeToString()))
        await self._run("post", incarnation, *fields)

    async def read(self, wait: bool = False) -> list[Entry]:
        """All that was appended since the last call. With `wait`, there is up to a second for something to be."""
        entries: list[Entry] = []

        def more() -> Awaitable[Any]:
            block = 1000 if wait and not entries else None
            return self._client.xread({self._keys["log"]: self._cursor}, _READ_ENTRIES, block)

        while reply := await self._patiently(more):
            entries += (Entry.parse(*entry) for entry in reply[0][1])
            self._cursor = entries[-1].id
            if len(reply[0][1]) < _READ_ENTRIES:
                break
        return entries

    async def forget(self, incarnation: str, entry_ids: Sequence[bytes]) -> None:
        if entry_ids:
            await self._run("forget", incarnation, *entry_ids)

    async def open_slots(self) -> tuple[set[str], set[str]]:
        """The ids of those that are queued, and of those that are leased."""
        queued, leased = await self._run("survey", "")
        return set(map(bytes.decode, queued)), set(map(bytes.decode, leased))

    async def replicas(self) -> list[Replica]:
        return [Replica.FromString(entry) for entry in await self._run("living", "")]

    async def claim(
        self, replica: str, incarnation: str, version: int, held: int, room: int
    ) -> tuple[list[Slot], bool]:
        """Leases a fair share of the slots that this version may sample, as far as `room` episodes allow.

        A replica that holds nothing gets a slot even if it is larger than its room. Only such a replica gets a slot
        that two others have died with, and then the flag says that it must run alone.
        """
        alone, claimed = await self._run("claim", replica, incarnation, version, held, room)
        return [Slot.FromString(slot) for slot in claimed], bool(alone)

    async def beat(self, replica: Replica, held: Sequence[str]) -> list[str]:
        """Announces the replica and renews its leases. Returns those that it has lost."""
        return [lost.decode() for lost in await self._run("beat", replica.name, replica.SerializeToString(), *held)]

    async def append(self, group: Group) -> bool:
        """Closes the slot with this group, provided that the group's replica still holds the lease."""
        return bool(await self._run("append", group.replica, slot_id(group.slot), group.SerializeToString()))

    async def leave(self, replica: str, crashed: bool = False) -> None:
        """Hands back its slots. After a crash, each has one more death to its name."""
        await self._run("leave", replica, "crashed" if crashed else "")

    async def postings(self) -> AsyncIterator[None]:
        """Yields when slots are queued, and at least once a second, by when a lease may have run out."""
        async with self._client.pubsub() as listener:
            await self._patiently(lambda: listener.subscribe(self._keys["queue"]))
            while True:
                await self._patiently(lambda: listener.get_message(timeout=1))
                yield

    async def _run(self, command: str, caller: str, *arguments: str | bytes | float) -> Any:
        keys = list(self._keys.values())
        return await self._patiently(lambda: self._script(keys, (command, LEASE_SECONDS, caller, *arguments)))

    async def _patiently(self, request: Callable[[], Awaitable[Any]]) -> Any:
        began = time.monotonic()
        while True:
            try:
                # On Python 3.11, redis-py swallows a cancellation that comes while it is sending.
                attempt = asyncio.ensure_future(request())
                attempt.add_done_callback(lambda done: done.cancelled() or done.exception())  # even if nobody waits
                return await asyncio.shield(attempt)
            except (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError) as error:
                now, problem = time.monotonic(), f"cannot reach Redis at {self._place}: {error}"
                if isinstance(error, redis.AuthenticationError):
                    raise PacelineError(problem) from None
                if now - began > self._patience:
                    raise Setback(problem) from None
                if now - began > 5 and now - self._complained > 60:
                    self._complained = now
                    log.warning("%s Waiting for it.", problem)
                await asyncio.sleep(min(1, 0.05 + (now - began) / 4))
            except redis.ResponseError as error:
                advice = "; give it more memory, or lower redis.log_bytes" if "maxmemory" in str(error) else ""
                raise Setback(f"Redis at {self._place} refused a command: {error}{advice}") from None


@contextlib.asynccontextmanager
async def connect(config: RunConfig, patience: float = PATIENCE_SECONDS) -> AsyncIterator[Streams]:
    """Waits for the server named by `redis.url` or, to keep a password out of files, by PACELINE_REDIS_URL."""
    url = config.redis.url or os.environ.get(URL_VARIABLE)
    if not url:
        raise PacelineError(f"set redis.url or {URL_VARIABLE} to the Redis server that the services share")
    try:
        client = redis.from_url(
            url, protocol=2, socket_timeout=_REPLY_SECONDS, retry=Retry(NoBackoff(), 0), max_connections=1 << 16
        )
    except ValueError:  # whose text may quote the password
        raise PacelineError("the Redis URL is malformed; write a password's / ? # and @ as %2F %3F %23 %40") from None
    async with client:
        place = url.partition("?")[0].rpartition("@")[2]
        streams = Streams(client, place, f"{derive(str(config.output_dir)):x}", patience)
        await streams.owner()
        yield streams

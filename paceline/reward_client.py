"""The client of the reward service. A failure to grade comes back as a missing reward, never as a 0."""

import asyncio
import contextlib
import json
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

import grpc

from paceline import rpc
from paceline.errors import PacelineError
from paceline.proto.reward_pb2 import CheckRequest, Move, Reply, Score, ScoreManyRequest, ScoreRequest, Task
from paceline.proto.reward_pb2_grpc import RewardStub

# The most that the service takes in one request.
MAX_ANSWERS, MAX_ANSWER_CHARACTERS = 1024, 1 << 20

ATTEMPTS = 3
_CHECK_TASKS, _CHECK_BYTES = 4000, 8 << 20
_SHOWN_PROBLEMS = 5

T = TypeVar("T")


class Interrupted(PacelineError):
    """A replica took the call and did not finish it. Another try may succeed."""


class Crashed(PacelineError):
    """One episode's environment broke. The rest of its group goes on."""


class RewardClient:
    """Spreads calls over the replicas at `addresses`.

    A call waits up to `patience` seconds for a replica to be reachable, and has `deadline` seconds in all.

    >>> async with RewardClient(["127.0.0.1:7001"]) as client:  # doctest: +SKIP
    ...     scores = await client.score(request)
    """

    def __init__(self, addresses: Sequence[str], patience: float = 120, deadline: float = 600) -> None:
        self._addresses, self._patience, self._deadline = addresses, patience, deadline
        self._name = f"the reward service at {', '.join(addresses)}"

    async def __aenter__(self) -> Self:
        self._channel = rpc.channel(self._addresses)
        self._stub = RewardStub(self._channel)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    async def score(self, request: ScoreRequest) -> list[Score]:
        """One score for each answer. Those that still fail after a few tries have `failure` and no `reward`."""

        async def once() -> tuple[Sequence[Score], bool]:
            try:
                return (await self._call(self._stub.Score, request)).scores, True
            except PacelineError as error:
                return [Score(failure=str(error))] * len(request.answers), isinstance(error, Interrupted)

        return await _scored(once)

    @contextlib.asynccontextmanager
    async def play(self, opening: Move.Open) -> AsyncIterator["Play"]:
        """Takes a place for a multi-turn group on a replica that has room. Leaving ends its environments."""

        async def open_stream(_timeout: float) -> Play:
            play = Play(self._stub.Play(metadata=rpc.credentials()), self._failure, self._deadline)
            try:
                await play.open(opening)
            except BaseException:
                play.close()
                raise
            return play

        with contextlib.closing(await self._when_served(open_stream)) as play:
            yield play

    async def score_many(self, requests: Sequence[ScoreRequest]) -> list[list[Score]]:
        """`score` for several groups that fit in one request. It is cheaper, but each waits for the slowest."""
        try:
            replies = (await self._call(self._stub.ScoreMany, ScoreManyRequest(groups=requests))).groups
            groups = [list(reply.scores) for reply in replies]
        except PacelineError as error:
            groups = [[Score(failure=str(error))] * len(request.answers) for request in requests]
        again = [index for index, scores in enumerate(groups) if any(score.failure for score in scores)]
        for index, scores in zip(again, await asyncio.gather(*(self.score(requests[i]) for i in again)), strict=True):
            groups[index] = scores
        return groups

    async def check(self, tasks: Iterable[Task], origin: Callable[[int], str]) -> None:
        """Raises if any task could never be graded. `origin` names the file and row of a task's index."""
        shown: list[str] = []
        start = count = 0
        for batch in _batches(tasks):
            try:
                problems = (await self._call(self._stub.Check, CheckRequest(tasks=batch))).problems
            except PacelineError as error:
                raise PacelineError(f"cannot check the rewards from {origin(start)} on: {error}") from None
            shown += [f"{origin(start + i)}: {problems[i]}" for i in sorted(problems)[: _SHOWN_PROBLEMS - len(shown)]]
            start, count = start + len(batch), count + len(problems)
        if count:
            more = [f"and {count - len(shown):,} more"] if count > len(shown) else []
            raise PacelineError("\n  ".join([f"{count:,} of {start:,} rows cannot be graded:", *shown, *more]))

    async def _call(self, method: Any, request: ScoreRequest | ScoreManyRequest | CheckRequest) -> Any:
        if request.ByteSize() > rpc.MAX_MESSAGE_BYTES:
            raise PacelineError(f"a request may hold at most {rpc.MAX_MESSAGE_BYTES >> 20} MiB")
        return await self._when_served(lambda timeout: method(request, timeout=timeout, metadata=rpc.credentials()))

    async def _when_served(self, call: Callable[[float], Awaitable[T]]) -> T:
        """Waits for a replica that is reachable and has room. `call` is given the seconds that are left."""
        end, pause = time.monotonic() + self._deadline, 0.02
        while True:
            try:
                if self._channel.get_state() != grpc.ChannelConnectivity.READY:
                    async with asyncio.timeout(self._patience):
                        await self._channel.channel_ready()
                return await call(end - time.monotonic())
            except TimeoutError:
                raise PacelineError(f"{self._name} could not be reached for {self._patience:g} seconds") from None
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED or time.monotonic() + 2 * pause >= end:
                    raise self._failure(error) from None
                await asyncio.sleep(pause * random.uniform(0.5, 1.5))
                pause = min(2 * pause, 1)

    def _failure(self, error: Exception) -> PacelineError:
        """What a failed call or stream comes to."""
        if not isinstance(error, grpc.aio.AioRpcError) or error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            return PacelineError(f"{self._name} did not answer within {self._deadline:g} seconds")
        if error.code().name in ("UNAVAILABLE", "CANCELLED", "UNKNOWN", "ABORTED", "INTERNAL"):
            return Interrupted(f"{self._name} failed: {error.details()}")
        return PacelineError(f"{self._name} refused: {error.details()}")


class Play:
    """One group's stream. Its members move side by side, each awaiting its own reply."""

    def __init__(self, stream: Any, failure: Callable[[Exception], PacelineError], deadline: float) -> None:
        self._stream, self._failure, self._deadline = stream, failure, deadline
        self._writing, self._reader = asyncio.Lock(), asyncio.create_task(self._read())
        self._replies: dict[int, asyncio.Future[Reply]] = {}
        self.tools: list[dict[str, Any]] = []

    async def open(self, opening: Move.Open) -> None:
        """Lets gRPC's own error through, so that a full replica can be told from a lost one."""
        try:
            self.tools = json.loads((await self._exchange(Move(open=opening))).tools_json)
        except TimeoutError as error:
            raise self._failure(error) from None

    async def move(self, move: Move) -> Reply:
        try:
            reply = await self._exchange(move)
        except (grpc.aio.AioRpcError, TimeoutError) as error:
            raise self._failure(error) from None
        if reply.crash:
            raise Crashed(reply.crash)
        return reply

    async def score(self, request: ScoreRequest) -> list[Score]:
        async def once() -> tuple[Sequence[Score], bool]:
            return (await self.move(Move(score=request))).scores, True

        return await _scored(once)

    def close(self) -> None:
        self._reader.cancel()
        self._stream.cancel()

    async def _exchange(self, move: Move) -> Reply:
        reply = self._replies[move.member] = asyncio.Future[Reply]()
        async with asyncio.timeout(self._deadline):
            async with self._writing:
                # A write to a stream that has ended does not say why. The reader does.
                with contextlib.suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
                    await self._stream.write(move)
            either: list[asyncio.Future[Any]] = [reply, self._reader]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not reply.done():
            raise self._reader.result()
        return reply.result()

    async def _read(self) -> Exception:
        """Hands out replies until the stream ends, and returns the cause."""
        try:
            async for reply in self._stream:
                self._replies.pop(reply.member).set_result(reply)
        except grpc.aio.AioRpcError as error:
            return error
        return Interrupted("the reward service ended a group's stream")


async def _scored(once: Callable[[], Awaitable[tuple[Sequence[Score], bool]]]) -> list[Score]:
    """Fills in missing rewards for as long as `once` says that another try may help.

    The whole group goes again, as a reward function may compare its answers.
    """
    scores: Sequence[Score] = ()
    for attempt in range(ATTEMPTS):
        if attempt:
            await asyncio.sleep(0.1 * attempt)
        fresh, may_help = await once()
        scores = [old if old.HasField("reward") else new for old, new in zip(scores or fresh, fresh, strict=True)]
        if not may_help or all(score.HasField("reward") for score in scores):
            break
    return list(scores)


def _batches(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    batch: list[Task] = []
    size = 0
    for task in tasks:
        size += (task_size := task.ByteSize())
        if batch and (len(batch) == _CHECK_TASKS or size > _CHECK_BYTES):
            yield batch
            batch, size = [], task_size
        batch.append(task)
    if batch:
        yield batch

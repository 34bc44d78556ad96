"""The gRPC face of the reward service: it admits or refuses requests, and the grader does the rest."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc

from paceline.config.reward import RewardConfig
from paceline.errors import PacelineError, summary
from paceline.proto import reward_pb2_grpc
from paceline.proto.reward_pb2 import (
    CheckRequest,
    CheckResponse,
    Move,
    Reply,
    ScoreManyRequest,
    ScoreManyResponse,
    ScoreRequest,
    ScoreResponse,
)
from paceline.reward_client import MAX_ANSWER_CHARACTERS, MAX_ANSWERS
from paceline.service import Listen, Service
from paceline_reward import metrics
from paceline_reward.environments import Session
from paceline_reward.grader import Grader

# A request is turned away while this much is already waiting.
_QUEUE_ANSWERS = 1024
_QUEUE_BYTES = 256 << 20

Context = grpc.aio.ServicerContext[Any, Any]


class _Servicer(reward_pb2_grpc.RewardServicer):
    def __init__(self, grader: Grader) -> None:
        self._grader = grader
        # The service listens, and answers probes, while users' functions are still being imported.
        self.started = asyncio.create_task(grader.start())
        self._answers = self._bytes = 0
        metrics.PENDING.set_function(lambda: self._answers)

    async def Score(self, request: ScoreRequest, context: Context) -> ScoreResponse:
        return (await self._score([request], context))[0]

    async def ScoreMany(self, request: ScoreManyRequest, context: Context) -> ScoreManyResponse:
        return ScoreManyResponse(groups=await self._score(request.groups, context))

    async def Check(self, request: CheckRequest, context: Context) -> CheckResponse:
        await self._wait_for_start(context)
        return CheckResponse(problems=await self._grader.check(request.tasks))

    async def Play(self, moves: AsyncIterator[Move], context: Context) -> None:  # type: ignore[override]
        await self._wait_for_start(context)
        if not (environments := self._grader.environments):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "its config has no reward.tools or environment")
        opening = (await anext(moves := aiter(moves))).open
        if not environments.has_room(opening.size):
            full = "it has no room for more episodes; raise reward.max_environments or add replicas"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, full)
        writing = asyncio.Lock()

        async def answer(session: Session, move: Move) -> None:
            if move.HasField("score"):
                with metrics.REQUEST_SECONDS.time():
                    reply = Reply(scores=await self._grader.score(move.score, session))
                metrics.REQUESTS.labels("served").inc()
            else:
                reply = await session.answer(move)
            async with writing:
                await context.write(reply)

        try:
            with environments.session(opening) as session:
                await context.write(Reply(tools_json=session.tools_json))
                async with asyncio.TaskGroup() as tasks:
                    async for move in moves:
                        tasks.create_task(answer(session, move))
        except (PacelineError, ExceptionGroup) as error:
            metrics.CRASHES.inc()
            await context.abort(grpc.StatusCode.ABORTED, summary(error))

    async def _score(self, groups: Sequence[ScoreRequest], context: Context) -> list[ScoreResponse]:
        lengths = [len(answer.text) for group in groups for answer in group.answers]
        answers, size = len(lengths), sum(group.ByteSize() for group in groups)
        if answers > MAX_ANSWERS or max(lengths, default=0) > MAX_ANSWER_CHARACTERS:
            metrics.REQUESTS.labels("too_large").inc()
            limit = f"{MAX_ANSWERS:,} answers of {MAX_ANSWER_CHARACTERS:,} characters each"
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"a request may hold at most {limit}")
        if self._answers >= _QUEUE_ANSWERS or self._bytes >= _QUEUE_BYTES:
            metrics.REQUESTS.labels("queue_full").inc()
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "its queue is full; add workers or replicas")
        self._answers += answers
        self._bytes += size
        try:
            await self._wait_for_start(context)
            with metrics.REQUEST_SECONDS.time():
                scores = await asyncio.gather(*map(self._grader.score, groups))
        finally:
            self._answers -= answers
            self._bytes -= size
        metrics.REQUESTS.labels("served").inc()
        return [ScoreResponse(scores=group) for group in scores]

    async def _wait_for_start(self, context: Context) -> None:
        try:
            await asyncio.shield(self.started)
        except PacelineError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))


async def serve(config: RewardConfig, listen: Listen) -> None:
    """Runs the service until SIGTERM or SIGINT."""
    service = Service("reward", listen)
    async with contextlib.aclosing(Grader(config)) as grader:
        servicer = _Servicer(grader)
        reward_pb2_grpc.add_RewardServicer_to_server(servicer, service.grpc)

        async def work() -> None:
            await servicer.started
            await service.set_ready()
            await asyncio.Event().wait()

        async with service.running():
            working = asyncio.create_task(work())
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, working.cancel)
            with contextlib.suppress(asyncio.CancelledError):
                await working

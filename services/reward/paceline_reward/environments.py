"""The bounded pool of multi-turn groups. Each has a process of its own, which ends with the group's stream."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from paceline.config.reward import RewardConfig, function_name
from paceline.errors import PacelineError
from paceline.proto.reward_pb2 import Call, Move, Reply, Result, Task
from paceline.user_code import shortened
from paceline_reward import metrics
from paceline_reward.composition import Ledger
from paceline_reward.host import Died, Host
from paceline_reward.hosting import CLOSING_SECONDS
from paceline_reward.pool import IMPORT_SECONDS, Pool

MAX_CALLS = 16
"""In one turn. Further ones fail, which bounds the time that a turn can take."""


class Environments:
    def __init__(self, config: RewardConfig) -> None:
        self._config, self._forker = config, Pool("paceline_reward.hosting", 1, {})
        self._hosted: Sequence[str] = ()
        self._known: dict[str | None, dict[str, Any]] = {}
        """What `Instance.describe` said of each environment."""
        self._live: dict[Host, int] = {}
        metrics.ENVIRONMENTS.set_function(lambda: sum(self._live.values()))

    async def load(self, hosted: Sequence[str]) -> None:
        """Makes one of each environment, so that a bad one or a bad tool stops the service from starting."""
        config, self._hosted = self._config, hosted
        for name, factory in config.environments.items():
            with self._host(1) as host:
                try:
                    self._known[name] = known = await host.call("describe", 0, factory, timeout=IMPORT_SECONDS)
                except Died as error:
                    raise PacelineError(str(error)) from None
            for tool, outcome in itertools.product(known["tools"], ("ok", "failed")):
                metrics.TOOL_CALLS.labels(tool["function"]["name"], outcome)
            if factory and not (known["pays"] or config.verifier or config.functions):
                raise PacelineError(
                    f"nothing would grade {function_name(factory)}: give it a `get_reward` method, "
                    "or set reward.verifier or reward.functions"
                )

    async def aclose(self) -> None:
        for host in self._live:
            host.release()
        if self._live:
            await asyncio.wait([host.ended for host in self._live], timeout=CLOSING_SECONDS + 2)
        self._forker.close()

    def check(self, task: Task) -> None:
        name, row = self._choose(task)
        if absent := self._known[name]["needs"] - row.keys() - {"group_seed"}:
            raise PacelineError(f"the environment's `reset` takes `{min(absent)}`, but the row has no such column")

    def has_room(self, size: int) -> bool:
        """A group that is larger than the pool has it to itself."""
        return not self._live or sum(self._live.values()) + size <= self._config.max_environments

    @contextlib.contextmanager
    def session(self, opening: Move.Open) -> Iterator["Session"]:
        name, row = self._choose(opening.task)
        reset = self._config.environments[name], row, opening.seed
        with self._host(opening.size) as host:
            yield Session(self._config, host, self._known[name]["tools"], reset, opening.max_result_characters)

    @contextlib.contextmanager
    def _host(self, size: int) -> Iterator[Host]:
        """Its places come free only once its process is gone."""
        host = Host(self._forker, self._config.model_dump_json(), self._hosted)
        self._live[host] = size
        host.ended.add_done_callback(lambda _: self._live.pop(host))
        try:
            yield host
        finally:
            host.release()

    def _choose(self, task: Task) -> tuple[str | None, dict[str, Any]]:
        """The name of the row's environment, and what its `reset` may take."""
        row = {"data_source": task.source, "ground_truth": json.loads(task.ground_truth_json or "null")}
        row |= json.loads(task.columns_json or "{}") | {"prompt": json.loads(task.prompt_json or '""')}
        if None in self._known:
            return None, row
        if (name := str(row.pop("environment", None))) not in self._known:
            raise PacelineError(f"its `environment` is {name:.80}, not one of {', '.join(map(str, self._known))}")
        return name, row


class Session:
    """A group's episodes as they run, and what each has earned so far."""

    def __init__(self, config: RewardConfig, host: Host, tools: list[Any], reset: Sequence[Any], limit: int) -> None:
        self._config, self.host, self._reset, self._limit = config, host, reset, limit
        self.tools_json, self._names = json.dumps(tools), [tool["function"]["name"] for tool in tools]
        self.ledgers: dict[int, Ledger] = {}

    async def answer(self, move: Move) -> Reply:
        member = move.member
        try:
            if move.reset:
                self.ledgers[member] = Ledger()
                return Reply(member=member, observation=await self._ask("reset", member, *self._reset))
            if move.finish:
                self.ledgers[member].final = await self._ask("finish", member)
                return Reply(member=member)
            return await self._turn(member, move.turn.calls)
        except PacelineError as error:
            metrics.CRASHES.inc()
            return Reply(member=member, crash=f"the environment broke: {error}")

    async def _turn(self, member: int, calls: Sequence[Call]) -> Reply:
        """Calls run in their order, since each may change what the next one finds."""
        reply, ledger, process = Reply(member=member), self.ledgers[member], self._config.process
        for place, call in enumerate(calls):
            tool, problem = call.name, call.problem
            if tool not in self._names:
                tool, problem = "unknown", problem or f"no tool is called {tool!r}; choose {', '.join(self._names)}"
            if place >= MAX_CALLS:
                problem = f"a turn may make at most {MAX_CALLS} calls"
            if problem:
                result = Result(tool=tool, text=shortened(f"Error: {problem}", self._limit), failed=True)
            else:
                fields = await self._ask("call", member, tool, call.arguments_json, self._limit)
                reply.done, result = fields.pop("done"), Result(tool=tool, **fields)
                metrics.TOOL_SECONDS.labels(tool).observe(result.seconds)
            metrics.TOOL_CALLS.labels(tool, "failed" if result.failed else "ok").inc()
            reply.results.append(result)
            if reply.done:
                break
        worked = not any(result.failed for result in reply.results)
        own = await self._ask("reward", member, "get_turn_reward") if self._config.environment else None
        reply.reward = (process.worked if worked else process.failed) + (own or 0)
        ledger.process += reply.reward
        ledger.all_worked &= worked
        return reply

    async def _ask(self, method: str, *arguments: object) -> Any:
        return await self.host.call(method, *arguments, timeout=self._config.function_timeout)

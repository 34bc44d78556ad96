"""Chooses what grades a row, and gathers each answer's grades into its score."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Sequence

from paceline.config.reward import VERIFIERS, RewardConfig, function_name, verifier_named
from paceline.errors import PacelineError
from paceline.machine import usable_cores
from paceline.proto.reward_pb2 import Score, ScoreRequest, Task
from paceline_reward.composition import Grade, compose
from paceline_reward.environments import Environments, Session
from paceline_reward.functions import Functions
from paceline_reward.verdicts import Verdicts


class Grader:
    def __init__(self, config: RewardConfig) -> None:
        self._config = config
        workers = config.workers or min(usable_cores(), 16)
        self._judge = None
        if config.judge:
            from paceline_reward.judge import Judge  # Its HTTP client would slow every other start.

            self._judge = Judge(config.judge)
        self._verdicts, self._functions = Verdicts(config, workers), Functions(config, workers)
        self.environments = Environments(config) if config.multi_turn else None

    async def start(self) -> None:
        await self._functions.load(self._config.functions)
        if self.environments:
            await self.environments.load(self._functions.hosted)
        if self._config.by_row or self._config.verifier == "code":
            await self._verdicts.test_sandbox()

    async def aclose(self) -> None:
        self._verdicts.pool.close()
        self._functions.pool.close()
        if self.environments:
            await self.environments.aclose()
        if self._judge:
            await self._judge.client.aclose()

    async def score(self, request: ScoreRequest, session: Session | None = None) -> list[Score]:
        task, config = request.task, self._config
        if not request.answers:
            return []
        try:
            verifier = self._verifier(task)
        except PacelineError as error:
            return [Score(failure=str(error))] * len(request.answers)
        responses = ["<think>" * request.in_reasoning + answer.text for answer in request.answers]
        parts: dict[str, Awaitable[list[Grade]]] = {}
        if self._judge and verifier == "judge":
            parts[verifier] = self._judge.grade(responses, task)
        elif verifier:
            parts[verifier] = self._verdicts.grade(verifier, responses, task.ground_truth_json or "null")
        if config.format and verifier != "format":
            parts["format"] = self._verdicts.grade("format", responses, "null")
        for function in config.functions:
            parts[function_name(function)] = self._functions.grade(function, request, session)
        graded = await asyncio.gather(*parts.values()) if len(parts) > 1 else [await part for part in parts.values()]
        ledgers = session.ledgers if session else {}
        return [
            compose(
                config, dict(zip(parts, grades, strict=True)), answer, request.max_tokens, ledgers.get(answer.member)
            )
            for answer, *grades in zip(request.answers, *graded, strict=True)
        ]

    async def check(self, tasks: Sequence[Task]) -> dict[int, str]:
        """Why each of the bad tasks, by its index, could never be graded."""
        problems: dict[int, str] = {}
        truths: dict[str, dict[int, str]] = defaultdict(dict)
        for index, task in enumerate(tasks):
            try:
                self._functions.check(task)
                if self.environments:
                    self.environments.check(task)
                if (verifier := self._verifier(task)) and verifier != "judge":
                    truths[verifier][index] = task.ground_truth_json or "null"
            except PacelineError as error:
                problems[index] = str(error)
        for verifier, by_index in truths.items():
            bad = await self._verdicts.check(verifier, list(set(by_index.values())))
            problems |= {index: bad[truth] for index, truth in by_index.items() if truth in bad}
        return problems

    def _verifier(self, task: Task) -> str | None:
        if not self._config.by_row:
            return self._config.verifier
        verifier = verifier_named(task.source or "math")
        if not verifier:
            raise PacelineError(
                f"the data source {task.source[:80]!r} names no verifier; set reward.verifier to one of "
                f"{', '.join(VERIFIERS)}, or give reward.functions"
            )
        if verifier == "judge" and not self._config.judge:
            raise PacelineError(f"the data source {task.source!r} needs the url, model and rubric of reward.judge")
        return verifier

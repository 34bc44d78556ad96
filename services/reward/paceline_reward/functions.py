"""Users' own reward functions. They are trusted, but run in workers, where a hang or a crash costs one call."""

import json
from collections.abc import Sequence

from paceline.config.reward import RewardConfig, function_name
from paceline.errors import PacelineError
from paceline.proto.reward_pb2 import ScoreRequest, Task
from paceline_reward import metrics
from paceline_reward.composition import Grade
from paceline_reward.environments import Session
from paceline_reward.pool import IMPORT_SECONDS, Pool


class Functions:
    def __init__(self, config: RewardConfig, workers: int) -> None:
        self._timeout, self._has_environment = config.function_timeout, bool(config.environment)
        self.pool = Pool("paceline_reward.calling", workers if config.functions else 0, {})
        self._needs: dict[str, list[str]] = {}
        self.hosted: list[str] = []
        """Those that may read `environments`, and so run in the process that holds them."""

    async def load(self, functions: Sequence[str]) -> None:
        for function in functions:
            needs = await self.pool.call("columns_needed", function, timeout=IMPORT_SECONDS)
            if self._has_environment and await self.pool.call("takes_environments", function, timeout=IMPORT_SECONDS):
                self.hosted.append(function)
                needs = [column for column in needs if column != "environments"]
            self._needs[function] = needs

    def check(self, task: Task) -> None:
        for function, needed in self._needs.items():
            if needed and (absent := needed - json.loads(task.columns_json or "{}").keys()):
                raise PacelineError(
                    f"{function_name(function)} takes `{min(absent)}`, but the row has no such column; "
                    "add it, as null where it does not apply"
                )

    async def grade(self, function: str, request: ScoreRequest, session: Session | None) -> list[Grade]:
        task = {
            "source": request.task.source,
            "ground_truth": request.task.ground_truth_json,
            "prompt": request.task.prompt_json,
            "columns": request.task.columns_json,
        }
        answers = [
            {
                "text": answer.text,
                "ids": list(answer.token_ids),
                "member": answer.member,
                "prompt": answer.prompt_json,
                "messages": answer.messages_json,
            }
            for answer in request.answers
        ]
        # TRL counts the updates already made.
        state = {"global_step": max(request.step - 1, 0), "max_steps": request.steps}
        try:
            worker = session.host if session and function in self.hosted else self.pool
            results = await worker.call("grade", function, task, answers, state, timeout=self._timeout)
            grades = [Grade(**result) for result in results]
        except PacelineError as error:
            grades = [Grade(failure=str(error))] * len(answers)
        for grade in grades:
            metrics.GRADES.labels(function_name(function), "failed" if grade.failure else "graded").inc()
        return grades

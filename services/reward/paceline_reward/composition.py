"""One reward from its parts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paceline.config.reward import RewardConfig
from paceline.proto.reward_pb2 import Answer, Score


@dataclass(frozen=True)
class Grade:
    """What one verifier or function made of one answer. With neither value nor failure, it does not apply."""

    value: float | None = None
    failure: str = ""
    # Further numbers that it gave for the logs.
    details: Mapping[str, float] = field(default_factory=dict)


@dataclass
class Ledger:
    """What a multi-turn episode has earned in its environment."""

    process: float = 0.0
    all_worked: bool = True
    final: float | None = None


def compose(
    config: RewardConfig, grades: Mapping[str, Grade], answer: Answer, max_tokens: int, ledger: Ledger | None = None
) -> Score:
    if ledger and ledger.final is not None:
        grades = {**grades, "environment": Grade(ledger.final)}
    values = {name: grade.value for name, grade in grades.items() if grade.value is not None}
    failures = [f"{name}: {grade.failure}" for name, grade in grades.items() if grade.failure]
    # The format verdict is a part beside the others, unless it is the row's only verifier.
    beside = ["format"] if config.format and len(grades) > 1 else []
    main = [name for name in values if name not in beside]
    if not main:
        failures.append("every reward function returned None")

    def weighted(names: Sequence[str]) -> float:
        return sum(config.weights.get(name, 1) * values.get(name, 0) for name in names)

    reward, process = weighted(main), 0.0
    if ledger:
        values["process"] = ledger.process
        process = weighted(["process"])
    if config.format == "add":
        reward += weighted(beside)
    broke_format = config.format == "gate" and not values.get("format")
    if broke_format or (config.process.gate and ledger and not ledger.all_worked):
        # A penalty stays, or failing the gate would be a way out of it.
        reward, process = min(reward, 0), min(process, 0)
    if config.soft_length and max_tokens:
        values["length"] = max(-1, min(0, (max_tokens - len(answer.token_ids)) / config.soft_length - 1))
        reward += weighted(["length"])
    if config.cut_off_reward is not None:
        values["cut_off"] = answer.cut_off
        if answer.cut_off:
            reward, process, failures = config.cut_off_reward, 0, []
    low, high = config.clamp or (-math.inf, math.inf)
    outcome, reward = (min(max(each, low), high) for each in (reward, reward + process))
    parts = values | {f"{name}/{key}": value for name, grade in grades.items() for key, value in grade.details.items()}
    if failures:
        return Score(parts=parts, failure=failures[0])
    return Score(parts=parts, reward=reward, outcome=outcome if process else None)

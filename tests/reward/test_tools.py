"""Schemas, the calculator, and how process rewards enter a score. Whole episodes are in tests/rollout."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel
from transformers.utils import get_json_schema

from paceline.config.reward import RewardConfig
from paceline.errors import PacelineError
from paceline.proto.reward_pb2 import Answer, Score
from paceline.proto.trajectory_pb2 import Episode, Group
from paceline_learner.metrics import of_evaluation
from paceline_reward.built_in_tools import calculator
from paceline_reward.composition import Grade, Ledger, compose
from paceline_reward.tools import Signature


def search(query: str, json: bool, scores: list[float], kind: Literal["a", "b"] = "a", type: int = 3) -> str:
    """Finds pages.

    It may find none.

    Args:
        query: What to look for,
            at any length.
        json: Whether to give JSON.
        scores: The least ones.
        kind: Which.
        type: How many.

    Returns:
        Their titles.
    """


def test_the_schema_is_the_one_that_transformers_makes():
    assert json.dumps(Signature("search", search).schema) == json.dumps(get_json_schema(search))


def test_arguments_become_their_types():
    class Point(BaseModel):
        x: int

    def move(to: Point, name: str, speed: float | None = None):
        """Moves."""

    assert Signature("move", move).check({"to": {"x": "3"}, "name": 7}) == {"to": Point(x=3), "name": "7"}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(a: int): pass", "needs a docstring"),
        ("def f(a): 'Does.'", "type hints, unlike `a`"),
        ("def f(*a: int): 'Does.'", r"unlike `\*a: int`"),
        ("def f(a: memoryview): 'Does.'", "a type that JSON cannot hold"),
        ("def f(a: 'Missing'): 'Does.'", "Missing"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(source, cause):
    exec(source, namespace := {})
    with pytest.raises(PacelineError, match=cause):
        Signature("f", namespace["f"])


def test_the_calculator():
    sums = {
        "(2 + 3) * sqrt(16)": "20",
        "2^64 - 1": str(2**64 - 1),
        "0.1 + 0.2": "0.3",
        " -7 // 2": "-4",
        "1^99999": "1",
    }
    assert {expression: calculator(expression) for expression in sums} == sums


@pytest.mark.parametrize(
    "expression", ["9^9^9", "(2^9999) * (2^9999)", "1/0", "'a' * 9", "__import__('os')", "pi.real", "1 +", "1" * 1001]
)
def test_the_calculator_refuses_all_else_at_once(expression):
    with pytest.raises((ValueError, ArithmeticError, SyntaxError)):
        calculator(expression)


@pytest.mark.parametrize(
    ("settings", "ledger", "reward"),
    [
        ({"weights": {"process": 0.5}}, Ledger(0.5, False), 1.25),
        ({"process": {"gate": True}}, Ledger(0.5, True), 1.5),
        ({"process": {"gate": True}}, Ledger(0.5, False), 0),
        ({"process": {"gate": True}}, Ledger(-0.5, False), -0.5),
        ({"cut_off_reward": -2}, Ledger(0.5), -2),
        ({"clamp": [0, 1.25]}, Ledger(0.5), 1.25),
        ({}, Ledger(final=3), 4),
    ],
)
def test_process_rewards_join_the_final_one(settings, ledger, reward):
    config = RewardConfig(verifier="math", tools=["calculator"], **settings)
    assert compose(config, {"math": Grade(1)}, Answer(cut_off=True), 8, ledger).reward == reward


def test_process_rewards_never_make_an_answer_right_or_wrong():
    scores = [Score(reward=0.9, outcome=1), Score(reward=0.8, outcome=1), Score(reward=1.2, outcome=0), Score(reward=0)]
    assert of_evaluation([Group(episodes=[Episode(score=score) for score in scores])])["pass@1"] == 0.5

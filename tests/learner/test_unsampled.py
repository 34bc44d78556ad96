"""Episodes that failed before their first token."""

import json
import math

import pytest

from paceline.proto.reward_pb2 import Score, Task
from paceline.proto.trajectory_pb2 import Episode, Group, Slot
from paceline.run_folder import to_line
from paceline_learner import metrics
from paceline_learner.schedule import Filled
from paceline_learner.transcripts import transcript
from tests import tiny
from tests.learner import harness, plain

EMPTY = Group(
    slot=Slot(step=9, size=2, prompt_ids=[1, 2], task=Task(prompt_json='"a"', ground_truth_json="1")),
    episodes=[Episode(score=Score(failure="it broke"))] * 2,
)


def test_they_count_as_failures_and_in_no_length_or_lag():
    [group] = plain.groups(tiny.model(), plain.REWARDS[:1], 1.0)
    alone, beside = (metrics.of_step(Filled(dict(enumerate(each))), 9) for each in ([group], [EMPTY, group]))
    measures = [name for name in alone if name.startswith(("length", "sampler", "turns", "tokens", "reward/mean"))]
    assert [beside[name] for name in measures] == pytest.approx([alone[name] for name in measures], nan_ok=True)
    assert beside["reward/failed_share"] > alone["reward/failed_share"]


def test_a_step_of_nothing_else_is_recorded_and_has_no_gradient():
    config = harness.config()
    update = harness.trainer(config).update([EMPTY], 1)
    assert update["optimizer/grad_norm"] == update["optimizer/skipped"] == 0 and math.isnan(update["sampler/gap"])
    row = json.loads(to_line(metrics.of_step(Filled({0: EMPTY}), 9) | metrics.of_evaluation([EMPTY])))
    assert (row["reward/failed_share"], row["tokens/generated"], row["length/max"]) == (1, 0, None)
    assert transcript(EMPTY, config)["episodes"][0]["versions"] == []

"""Admission, the lag bound, and the replacement of flat groups."""

import random

import pytest

from paceline import data
from paceline.chat import Chat
from paceline.proto.reward_pb2 import Score
from paceline.proto.trajectory_pb2 import Episode, Group, Turn
from paceline.seeds import derive
from paceline_learner import metrics
from paceline_learner.schedule import Filled, Schedule, flaw, versions
from tests import tiny


def schedule(done=0, **changes):
    config = tiny.config(**{"steps": 12, "prompts_per_step": 5, "group_size": 2} | changes)
    return Schedule(config, data.load(config, Chat(config)), done)


def filled(slot, rewards=(0, 1), versions=None):
    turn = Turn(logprobs=[-1, -1], versions=versions or [max(0, slot.min_version)] * 2)
    return Group(
        slot=slot, episodes=[Episode(token_ids=[1, 2], turns=[turn], score=Score(reward=each)) for each in rewards]
    )


@pytest.mark.parametrize("lag", [0, 1, 8])
def test_a_version_admits_only_the_steps_within_the_lag(lag):
    plan = schedule(max_lag=lag)
    assert {slot.step for slot in plan.admit(0)} == set(range(1, lag + 2))
    assert {(slot.step, slot.min_version) for slot in plan.admit(1)} == {(lag + 2, 1)}
    assert not list(plan.admit(1)) and max(slot.step for slot in plan.admit(12)) == 12


def test_each_row_is_seen_once_an_epoch_and_a_resume_sees_the_same_slots():
    slots = list(schedule().admit(12))
    epochs = [[slot.row for slot in slots[start : start + 12]] for start in range(0, 60, 12)]
    assert all(sorted(epoch) == list(range(12)) for epoch in epochs) and len(set(map(tuple, epochs))) == 5
    assert list(schedule(done=7).admit(12)) == slots[35:]
    assert [slot.row for slot in schedule(seed=1).admit(12)] != [slot.row for slot in slots]


def test_no_two_episodes_share_a_seed_within_or_between_runs():
    seeds = [
        derive(slot.seed, member) for seed in (0, 1) for slot in schedule(seed=seed).admit(12) for member in range(8)
    ]
    assert len(set(seeds)) == len(seeds) == 960


def test_shuffled_and_repeated_deliveries_fill_each_slot_once():
    plan = schedule()
    slots = list(plan.admit(0))
    deliveries = [filled(slot) for slot in slots] * 2
    random.Random(0).shuffle(deliveries)
    for group in deliveries:
        assert not list(plan.accept(group))
    assert plan.is_full(1) and [group.slot for group in plan.take(1).in_order()] == slots[:5]
    assert not list(plan.accept(filled(slots[0]))) and plan.ready_groups == 5


@pytest.mark.parametrize("versions", [[2, 3], [4, 5]])
def test_a_group_from_outside_the_lag_is_refused(versions):
    slot, *_ = schedule(done=4).admit(4)
    assert "outside max_lag" in flaw(filled(slot, versions=versions)) and not flaw(filled(slot, versions=[3, 4]))


def test_a_malformed_group_is_refused():
    slot, *_ = schedule().admit(0)
    beyond = filled(slot)
    beyond.episodes[1].turns[0].start = 1
    assert all(map(flaw, [Group(), filled(slot, rewards=[1]), filled(slot, versions=[0]), beyond]))


def log_of(steps, lag):
    """Each step's groups, as sampled from the newest version that it may use."""
    slots = (slot for slot in schedule(max_lag=lag).admit(12) if slot.step <= steps)
    return [filled(slot, versions=[max(0, slot.step - 1 - slot.index % (lag + 1))] * 2) for slot in slots]


def test_a_replay_fills_every_logged_slot_once_and_posts_only_the_rest():
    logged, plan = log_of(7, lag=2), schedule(done=4, max_lag=2)
    twin = filled(logged[-1].slot, rewards=(5, 5))
    assert plan.replay([*logged, twin, Group()]) == [True] * 35 + [False, False] and plan.logged_groups == 15
    assert list(plan.admit(4)) == [] and {slot.step for slot in plan.admit(5)} == {8}
    assert [group for step in (5, 6, 7) for group in plan.take(step).in_order()] == logged[20:]


def test_past_a_gap_in_the_log_only_what_older_weights_sampled_is_kept():
    logged, plan = log_of(9, lag=2), schedule(done=4, max_lag=2)
    missing = logged.pop(27).slot
    kept = [group for group, holds in zip(logged, plan.replay(logged), strict=True) if holds]
    assert missing.step == 6 and kept == [group for group in logged if versions(group)[1] <= 5]
    assert {group.slot.step for group in kept} == set(range(1, 9))
    posted = list(plan.admit(6))
    assert posted[0] == missing and len(posted) + plan.ready_groups == 25


def test_a_replay_follows_the_replacements_of_flat_groups():
    settings = {"max_lag": 0, "prompts_per_step": 1, "algorithm": {"preset": "dapo"}}
    live, again = schedule(**settings), schedule(**settings)
    [first] = live.admit(0)
    [second] = live.accept(flat := filled(first, (0, 0)))
    assert again.replay([flat, filled(second)]) == [True, True] and not list(again.admit(0))
    assert again.take(1) == Filled({0: filled(second)}, [flat])


def test_a_flat_group_is_replaced_until_one_is_not_or_the_attempts_run_out():
    plan = schedule(max_lag=0, prompts_per_step=2, algorithm={"preset": "dapo", "max_attempts": 3})
    open_slots = list(plan.admit(0))
    while open_slots:
        slot = open_slots.pop()
        assert not plan.is_full(1)
        open_slots += plan.accept(filled(slot, (0, 1) if (slot.index, slot.attempt) == (0, 1) else (0, 0)))
    step = plan.take(1)
    assert [group.slot.attempt for group in step.in_order()] == [1, 2]
    assert (
        metrics.of_step(step, 1).items() >= {"groups/replaced": 3, "reward/mean": 0.1, "groups/flat_share": 0.8}.items()
    )


def test_pass_at_k_is_unbiased_and_leaves_ungraded_answers_out():
    [slot, *_] = schedule().admit(0)
    results = metrics.of_evaluation([filled(slot, each) for each in ((1, 0, 0, 0), (1, 1, 0, None), (0, 0, 0, 0.5))])
    assert results["pass@1"] == pytest.approx((1 / 4 + 2 / 3 + 0) / 3)
    assert results["pass@2"] == pytest.approx((1 / 2 + 1 + 0) / 3)
    assert results["pass@2/stderr"] == pytest.approx(0.5 / 3**0.5)
    assert results["pass@4"] == 0.5 and results["reward/failed_share"] == pytest.approx(1 / 12)

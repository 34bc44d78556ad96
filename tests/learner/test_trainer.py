"""The trainer's precision, schedule, reference model and checkpoints, on one rank."""

import asyncio

import pytest
import torch
from transformers import get_scheduler

from paceline.config.run import OptimizerConfig
from paceline.errors import PacelineError
from paceline.run_folder import RunFolder
from paceline_learner import checkpoints
from paceline_learner.lead import Follower
from paceline_learner.loop import Loop
from paceline_learner.packing import FILLER
from paceline_learner.rates import learning_rate
from paceline_learner.saved_state import State, latest
from tests import tiny
from tests.learner import harness, plain

NORM = "model.norm.weight"
LAYOUTS = [{"zero_stage": stage, "offload_optimizer": offload} for stage in (1, 2, 3) for offload in (False, True)]


@pytest.fixture
def folder(tmp_path):
    (made := RunFolder(tmp_path)).checkpoints.mkdir()
    return made


def store(folder):
    return checkpoints.Checkpoints(folder, harness.ranks(), latest(folder, State(data="data")))


def resumed(run, folder):
    store(folder).load(trainer := harness.trainer(run))
    return trainer


def add_unit_gradient(trainer):
    logprobs, _ = trainer.zero.forward(trainer._pack([FILLER]))
    hook = trainer.trained[NORM].register_hook(torch.ones_like)
    trainer.zero.backward(logprobs.sum() * 0)
    hook.remove()


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("family", ["qwen3", "gemma2"])
def test_the_bf16_gradient_on_a_gpu_is_the_plain_one(family, layout):
    assert harness.trainer(harness.config(family, dtype=None)).policy.shares_prefixes
    assert harness.against_plain(family, dtype=None, learner=layout | {"token_budget": 120})["gradient"] < 0.05


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_bf16_gradients_are_summed_in_fp32(layout):
    """In bf16, 256 + 1 is 256."""
    trainer = harness.trainer(harness.config(dtype="bfloat16", learner=layout))
    for _ in range(260):
        add_unit_gradient(trainer)
    trainer.zero.step(0.0)
    assert harness.state(trainer, "exp_avg")[NORM].unique().tolist() == [260]


def test_steps_too_small_for_bf16_add_up_in_the_master_weights_and_survive_a_resume(folder):
    run = harness.config(dtype="bfloat16", optimizer={"eps": 1e-8})
    trainer = harness.trainer(run)
    start = harness.state(trainer, "weight")[NORM]
    for step in range(1, 101):
        add_unit_gradient(trainer)
        trainer.zero.step(1e-6)
        if step == 50:
            store(folder).save(trainer, step).result()
            trainer = resumed(run, folder)
    assert (start - harness.state(trainer, "weight")[NORM]).tolist() == pytest.approx([1e-4] * 64, rel=0.06)


@pytest.mark.parametrize(
    "changes", [{}, {"lora": {"rank": 2}}, {"lora": {"rank": 2}, "learner": {"zero_stage": 3}}], ids=str
)
def test_the_reference_is_the_same_after_a_resume(folder, changes):
    run, batch = harness.config(algorithm={"kl_coef": 0.1}, **changes), plain.groups(tiny.model())
    trainer = harness.trainer(run)
    assert trainer.update(batch, 1)["policy/kl"] == pytest.approx(0, abs=1e-9)
    store(folder).save(trainer, 1).result()
    again = resumed(run, folder)
    assert (
        again.update(batch, 2)["policy/kl"] == pytest.approx(kl := trainer.update(batch, 2)["policy/kl"]) and kl > 1e-6
    )
    assert harness.error(*(dict(each.weights().tensors()) for each in (again, trainer))) < 1e-6


def test_a_refreshed_reference_starts_again_from_the_policy():
    trainer = harness.trainer(harness.config(algorithm={"kl_coef": 0.1, "reference_refresh": 2}))
    distances = [trainer.update(plain.groups(tiny.model()), step)["policy/kl"] for step in (1, 2, 3, 4)]
    assert [each > 1e-7 for each in distances] == [False, True, False, True]


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_a_lora_push_is_small_and_stands_for_the_adapted_model(family):
    trainer = harness.trainer(harness.config(family, lora={"rank": 2}))
    trainer.update(plain.groups(tiny.model(family)), 1)
    weights, merged = trainer.weights(), tiny.model(family)
    assert weights.trained.part.size < weights.frozen.part.size / 10
    merged.load_state_dict(dict(weights.tensors()), strict=family != "gpt2")
    [group] = plain.groups(merged, [[1, 0, 0, 0]])
    for episode in group.episodes:
        exact = tiny.logprobs(merged, [*group.slot.prompt_ids, *episode.token_ids])
        episode.turns[0].logprobs[:] = exact[-len(episode.token_ids) :].tolist()
    assert trainer.update([group], 2)["sampler/gap"] < 1e-5
    assert harness.error(dict(merged.named_parameters()), dict(tiny.model(family).named_parameters())) > 1e-3


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_offloading_between_updates_changes_nothing(stage, dtype):
    moments = []
    for away in (False, True):
        learner = {"zero_stage": stage, "offload_while_sampling": away}
        trainer = harness.trainer(harness.config(dtype=dtype, max_lag=0, rollout={"sleep": True}, learner=learner))
        for step in (1, 2):
            trainer.make_way()
            trainer.update(plain.groups(tiny.model()), step)
        trainer.make_way()
        for master, state in trainer.zero._adam.state.items():
            emptied = [each.untyped_storage().nbytes() == 0 for each in (master, state["exp_avg"])]
            assert emptied == [away and dtype == "bfloat16", away]
        assert dict(trainer.weights().tensors())[NORM].isfinite().all()
        moments.append(harness.state(trainer, "exp_avg_sq") | {"weight": harness.state(trainer, "weight")[NORM]})
    assert harness.error(*moments) == 0


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_in_bf16_too_a_zero_gradient_steps_and_one_that_is_not_finite_does_not(stage):
    trainer = harness.trainer(harness.config(dtype="bfloat16", learner={"zero_stage": stage}))
    assert trainer.update(plain.groups(tiny.model(), [[1, 1, 1, 1]]), 1)["optimizer/grad_norm"] == 0
    before, spoiled = harness.state(trainer, "weight"), plain.groups(tiny.model())
    spoiled[0].episodes[0].turns[0].logprobs[0] = torch.nan
    assert trainer.update(spoiled, 2)["optimizer/skipped"] == 1
    assert harness.error(harness.state(trainer, "weight"), before) == 0
    assert trainer.update(plain.groups(tiny.model()), 3)["optimizer/grad_norm"] > 0


def test_by_default_a_prompt_as_long_as_the_budget_is_still_computed_once():
    [group] = plain.groups(tiny.model(), [[1, 0, 0, 0]])
    group.slot.prompt_ids[:] = [index % 200 for index in range(1100)]
    assert harness.trainer(harness.config()).update([group], 1)["tokens/computed"] < 1200


def test_a_step_of_flat_groups_still_steps_and_measures_the_gap():
    trainer = harness.trainer(harness.config(optimizer={"betas": [0.9, 0.99]}))
    trainer.update(plain.groups(tiny.model()), 1)
    before = harness.state(trainer, "weight")
    metrics = trainer.update(plain.groups(tiny.model(), [[1, 1, 1, 1]] * 3), 2)
    assert metrics["optimizer/grad_norm"] == 0 < metrics["sampler/gap"] and metrics["tokens/computed"] < 25
    assert harness.error(harness.state(trainer, "weight"), before) > 0


@pytest.mark.parametrize("name", ["constant_with_warmup", "linear", "cosine", "inverse_sqrt"])
def test_rates_are_transformers_own(name):
    optimizer = OptimizerConfig(lr=0.1, schedule=name.removesuffix("_with_warmup"), warmup_steps=3)
    schedule = get_scheduler(name, torch.optim.SGD([torch.zeros(1)], 0.1), 3, 10)
    for step in range(1, 11):
        assert learning_rate(optimizer, step, 10) == pytest.approx(schedule.get_last_lr()[0])
        schedule.step()


def test_deepspeed_settings_pass_through_unless_they_would_change_the_update():
    tuned = harness.trainer(harness.config(learner={"deepspeed": {"zero_optimization": {"reduce_bucket_size": 1234}}}))
    assert tuned.zero.forward.zero_reduce_bucket_size() == 1234
    for wrong in ({"gradient_clipping": 5}, {"zero_optimization": {"stage": 0}}, {"zero_optimization": {"stag": 1}}):
        with pytest.raises(PacelineError, match=r"learner\.deepspeed"):
            harness.trainer(harness.config(learner={"deepspeed": wrong}))


def test_running_out_of_memory_says_what_to_lower():
    loop = Loop(harness.config(), harness.ranks(), Follower())
    with pytest.raises(PacelineError, match=r"lower learner\.token_budget"):
        asyncio.run(loop._compute(torch.empty, 1 << 58))

"""The update is the same on any number of ranks, and a checkpoint moves between them.

Each number of ranks is started once, runs every case, and leaves the results in a file.
"""

import itertools
import json
import math
import shutil
import sys
from pathlib import Path

import pytest

from paceline.run_folder import RunFolder
from tests import tiny
from tests.learner import harness, plain

STAGES = (1, 2, 3)
ONE_EPISODE = [[1, 0, 0.5, 0.5], [0, 0, 0, 0]]
CASES = {
    **{
        f"stage {stage}, budget {budget}": {"learner": {"zero_stage": stage, "token_budget": budget}}
        for stage, budget in itertools.product(STAGES, (1, 100, 4096))
    },
    **{
        f"stage {stage}, {name}": changes | {"learner": {"zero_stage": stage, "token_budget": 100} | learner}
        for stage in STAGES
        for name, (learner, changes) in {
            "ranks with no work": ({}, {"rewards": ONE_EPISODE, "algorithm": {"cut_off": "mask"}}),
            "offloaded": ({"offload_optimizer": True}, {}),
            "bf16": ({}, {"dtype": "bfloat16"}),
            "bf16 offloaded": ({"offload_optimizer": True}, {"dtype": "bfloat16"}),
            "experts": ({"activation_checkpointing": True}, {"family": "qwen3_moe"}),
            "grpo in mini-batches": ({}, {"algorithm": {"preset": "grpo", "mini_batches": 3, "epochs": 2}}),
            "dapo": ({}, {"algorithm": {"preset": "dapo"}}),
        }.items()
    },
}
RESUMED = {
    "algorithm": {"kl_coef": 0.2, "reference_refresh": 2},
    "optimizer": {"betas": [0.9, 0.99], "eps": 1e-3, "lr": 1e-3},
}


def spoiled_step(stage):
    """Only one rank's pack holds the NaN."""
    trainer = harness.trainer(harness.config(learner={"zero_stage": stage}))
    batch = plain.groups(tiny.model())
    trainer.update(batch, 1)
    before = harness.state(trainer, "weight")
    batch[0].episodes[0].turns[0].logprobs[0] = math.nan
    skipped = harness.ranks().add_up({"skipped": trainer.update(batch, 2)["optimizer/skipped"]})["skipped"]
    unchanged = harness.error(harness.state(trainer, "weight"), before) == 0
    recovered = trainer.update(plain.groups(tiny.model()), 3)["optimizer/skipped"] == 0
    return {"ranks that skipped": skipped, "unchanged": unchanged, "recovered": recovered}


def fourth_step(folder, stage):
    """Resumes from the folder's checkpoint, or trains three steps and saves one. Returns the next step's metrics."""
    from paceline_learner.checkpoints import Checkpoints
    from paceline_learner.saved_state import State, latest

    trainer = harness.trainer(harness.config(**RESUMED, learner={"zero_stage": stage}))
    newest = latest(folder, State(data="data"))
    harness.ranks().leave()
    checkpoints = Checkpoints(folder, harness.ranks(), newest)
    checkpoints.load(trainer)
    for step in range(newest.step + 1, 4):
        trainer.update(plain.groups(tiny.model(), seed=step), step)
    if not newest.step:
        checkpoints.save(trainer, 3).result()
    before = harness.state(trainer, "weight")
    kl = trainer.update(plain.groups(tiny.model(), seed=4), 4)["policy/kl"]
    moved = {
        name: (each - before[name]).flatten()[:50].tolist() for name, each in harness.state(trainer, "weight").items()
    }
    return {"from": newest.step, "kl": kl, "moved": [value for values in moved.values() for value in values]}


def main(folder):
    for family in ("llama", "qwen3_moe"):
        tiny.folder(family, 0)  # once the ranks have joined, transformers saves on the first alone
    results = {name: harness.against_plain(**case) for name, case in CASES.items()}
    for stage in STAGES:
        results[f"spoiled {stage}"] = spoiled_step(stage)
        # Where the stage that saved is 1, 2 or 3, the one that resumes is 2, 3 or 1.
        saved_by = stage if harness.ranks().count == 2 else (stage + 1) % 3 + 1
        run = RunFolder(folder / f"stage-{saved_by}")
        run.checkpoints.mkdir(parents=True, exist_ok=True)
        results[f"resumed {saved_by}"] = fourth_step(run, stage)
    if harness.ranks().leads:
        (folder / f"{harness.ranks().count}.json").write_text(json.dumps(results))
    harness.ranks().leave()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for count in (2, 1, 3):
        harness.on_ranks(count, "tests.learner.test_ranks", folder)
    yield {count: json.loads((folder / f"{count}.json").read_text()) for count in (1, 2, 3)}
    shutil.rmtree(folder)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("case", CASES)
def test_the_gradient_is_the_plain_one(results, count, case):
    result = results[count][case]
    assert result["gradient"] < (0.03 if "bf16" in case else 1e-4)
    if "bf16" not in case:
        assert result["update"] < 1e-3
        assert result["metrics"]["policy/loss"] == pytest.approx(result["loss"], rel=1e-4, abs=1e-6)
        assert result["metrics"]["sampler/gap"] == pytest.approx(results[1][case]["metrics"]["sampler/gap"], rel=1e-4)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("stage", STAGES)
def test_a_loss_that_is_not_finite_skips_the_update_on_every_rank(results, count, stage):
    assert results[count][f"spoiled {stage}"] == {"ranks that skipped": count, "unchanged": True, "recovered": True}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("stage", STAGES)
def test_a_checkpoint_of_two_ranks_resumes_on_another_number_and_stage(results, count, stage):
    resumed, unbroken = results[count][f"resumed {stage}"], results[2][f"resumed {stage}"]
    assert (resumed["from"], unbroken["from"]) == (3, 0)
    assert resumed["moved"] == pytest.approx(unbroken["moved"], abs=1e-6)
    assert max(unbroken["moved"]) > 1e-4
    assert resumed["kl"] == pytest.approx(unbroken["kl"], rel=1e-3)
    assert unbroken["kl"] > 1e-4


if __name__ == "__main__":
    main(Path(sys.argv[1]))

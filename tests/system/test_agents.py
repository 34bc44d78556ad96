"""Multi-turn runs through the real command."""

import statistics

import pytest

from paceline.run_folder import RunFolder, read_rows
from tests.rollout import calling_model
from tests.system.launching import paceline, trained, write_config


@pytest.mark.slow
def test_a_model_learns_to_make_calls_that_work_and_can_be_evaluated(tmp_path):
    calling_model.save(tmp_path / "model")
    (tmp_path / "rows.csv").write_text("prompt\nGo.\n")
    rows = {"path": str(tmp_path / "rows.csv")}
    config = write_config(
        tmp_path,
        model=str(tmp_path / "model"),
        steps=10,
        group_size=8,
        data={"train": rows, "eval": rows | {"samples": 16}},
        sampling={"max_tokens": 1200},
        turns={"max_turns": 2, "max_tokens": 4},
        reward=calling_model.REWARD | {"process": {"failed": -2}, "weights": {"counted": 0.25}},
    )
    steps = trained(config)
    assert steps[0]["sampler/gap"] < 1e-3 and steps[0]["turns/mean"] > 1
    failed = [row.get("tools/increment/failed_share", 0) for row in steps]
    assert statistics.mean(failed[-3:]) < failed[0] - 0.2
    [group] = read_rows(RunFolder(tmp_path / "run").episodes_of(1))
    assert any("<result>" in turn["reply"] for each in group["episodes"] for turn in each["turns"])
    done = paceline("eval", config, f"output_dir={tmp_path / 'scored'}")
    assert done.returncode == 0 and "pass@1" in done.stdout, done.stdout + done.stderr

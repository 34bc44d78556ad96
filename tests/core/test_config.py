"""Reading settings, and refusing those that are wrong or contradict each other."""

import json
from pathlib import Path

import pytest

from paceline.config import RunConfig, load
from paceline.config.reading import to_yaml
from paceline.errors import PacelineError
from tests import tiny

TEXT = """model: owner/name
output_dir: out
data:
  train: rows.jsonl
optimizer:
  lr: 1e-6
sampling: {stop: [no, 1]}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "rows.jsonl").touch()
    (tmp_path / "config.yaml").write_text(TEXT)
    return tmp_path / "config.yaml"


def test_values_mean_what_they_look_like(file):
    config = load(RunConfig, file, ["rollout.vllm.swap=1e-3", "lora.rank=4", "optimizer.betas=[0.8, 0.9]"])
    assert (config.optimizer.lr, config.sampling.stop, config.rollout.vllm) == (1e-6, ["no", "1"], {"swap": 1e-3})
    assert (config.lora.rank, config.optimizer.betas, config.max_lag) == (4, (0.8, 0.9), 1)
    assert config.data.train[0].path == str(file.with_name("rows.jsonl"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(file, encoding):
    clean = load(RunConfig, file)
    file.write_bytes(f"# é\n\n{TEXT}\n\n".replace("\n", "  \r\n").encode(encoding))
    assert load(RunConfig, file) == clean


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("model: other\n", 'line 8: found duplicate key "model"'),
        ("lora:\n\trank: 4\n", "line 9"),
        ("lr: 0.1\n", "did you mean optimizer.lr"),
        ("steps: many\n", "steps: should be a valid integer"),
        ("steps: 0\n", "steps: should be greater than or equal to 1, not 0"),
        ("steps: true\n", "steps: should be a number"),
        ("algorithm: dapo\n", "algorithm must hold further settings"),
        ("algorithm: {preset: ppo}\n", "algorithm.preset: should be 'dr_grpo'"),
    ],
)
def test_a_mistake_is_named(file, added, message):
    file.write_text(TEXT + added)
    with pytest.raises(PacelineError, match=message):
        load(RunConfig, file)


@pytest.mark.parametrize(
    "overrides",
    [
        "algorithm.mini_batches=5 prompts_per_step=4",
        "optimizer.warmup_steps=10 steps=5",
        "rollout.sleep=true max_lag=1",
        "learner.offload_while_sampling=true rollout.sleep=false",
        "learner.nodes=2 learner.rendezvous=null",
        "rollout.tensor_parallel=2 rollout.engine=transformers",
        "algorithm.reference_refresh=5 algorithm.kl_coef=0",
        "algorithm.max_attempts=9 algorithm.flat_groups=skip",
        "algorithm.correction_floor=0.1 algorithm.correction=truncate",
        "eval.every=5 data.eval=null",
    ],
)
def test_a_contradiction_names_both_settings(file, overrides):
    with pytest.raises(PacelineError) as caught:
        load(RunConfig, file, overrides.split())
    assert all(override.partition("=")[0] in str(caught.value) for override in overrides.split())


def test_a_preset_fills_in_only_what_is_not_given():
    algorithm = tiny.config(algorithm={"preset": "dapo", "clip_high": 0.5}).algorithm
    assert (algorithm.clip_high, algorithm.reduction, algorithm.flat_groups) == (0.5, "token", "replace")


def test_saved_settings_read_back_the_same_and_hold_no_password(tmp_path):
    config = tiny.config(algorithm={"preset": "rloo"}, sampling={"stop": ["\n\n", "null"]}, lora={})
    (tmp_path / "saved.yaml").write_text(to_yaml(config))
    assert load(RunConfig, tmp_path / "saved.yaml") == config
    assert "hunter2" not in to_yaml(tiny.config(redis={"url": "redis://:hunter2@somewhere"}))


@pytest.mark.parametrize(
    "recipe", sorted(Path(__file__).parents[2].glob("examples/*.yaml")), ids=lambda path: path.name
)
def test_each_example_is_valid(recipe):
    overrides = ["learner.rendezvous=first:29500"] if recipe.stem == "two_nodes" else []
    assert json.loads(load(RunConfig, recipe, overrides).model_dump_json())["model"].startswith(
        ("Qwen/", "HuggingFaceTB/")
    )


@pytest.mark.parametrize("name", ["redis", "redis.url"])
def test_a_misplaced_or_misspelt_url_is_shown_without_its_password(name):
    with pytest.raises(PacelineError, match=r"redus://\.\.\.@host") as caught:
        load(RunConfig, tiny.settings(), [f"{name}=redus://:hunter2@host"])
    assert "hunter2" not in str(caught.value)

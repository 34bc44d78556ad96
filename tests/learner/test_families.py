"""Each family of models takes the path that suits it, and that path gives the model's own results."""

import numpy as np
import pytest
import torch

from paceline.chat import Chat
from paceline.config.algorithm import AlgorithmConfig
from paceline.errors import PacelineError
from paceline.model.loading import load_model
from paceline_learner.advantages import samples
from paceline_learner.export import export
from paceline_learner.packing import Pack
from paceline_learner.policy import Policy
from tests import tiny
from tests.learner import harness, plain

CPU = torch.device("cpu")
PLAIN = {"lfm2", "mamba", "gpt_oss", "bloom"}  # recurrent layers, attention sinks, and attention of its own


def policy_of(model, temperature=1.0):
    policy = Policy(model, temperature)
    policy.choose_path(CPU)
    return policy


@pytest.mark.parametrize("family", tiny.FAMILIES | tiny.OTHERS)
@pytest.mark.parametrize("temperature", [0.6, 1.3])
def test_packed_logprobs_are_the_models_own(family, temperature, caplog):
    own = tiny.model(family)
    chosen = samples(plain.groups(own), AlgorithmConfig())
    policy = policy_of(tiny.model(family), temperature)
    assert policy.shares_prefixes == (family not in PLAIN) == ("plain rows" not in caplog.text)
    with torch.no_grad():
        found, _ = policy(Pack.of(chosen, policy.shares_prefixes, CPU))
        expected = torch.cat([tiny.logprobs(own, each.tokens, temperature)[each.trained - 1] for each in chosen])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(("stage", "recompute"), [(1, False), (3, True)])
def test_the_gradient_is_the_models_own(family, stage, recompute):
    learner = {"token_budget": 120, "zero_stage": stage, "activation_checkpointing": recompute}
    assert harness.against_plain(family, learner=learner)["gradient"] < 1e-4


@pytest.mark.parametrize("family", ["llama", "gemma2", "lfm2"])
def test_editing_one_episode_leaves_the_others_in_its_pack_unchanged(family):
    policy = policy_of(tiny.model(family))
    chosen = samples(plain.groups(tiny.model(family)), AlgorithmConfig())
    with torch.no_grad():
        before, _ = policy(Pack.of(chosen, policy.shares_prefixes, CPU))
        chosen[0].tokens[-8:] = np.arange(8)
        after, _ = policy(Pack.of(chosen, policy.shares_prefixes, CPU))
    edited = len(chosen[0].trained)
    assert not torch.allclose(before[:edited], after[:edited], atol=0.01)
    torch.testing.assert_close(before[edited:], after[edited:], atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES | tiny.OTHERS)
def test_an_export_holds_every_tensor_that_was_loaded(family, tmp_path):
    run = harness.config(family)
    export(trainer := harness.trainer(run), Chat(run), trainer.weights(), tmp_path)
    saved = load_model(str(tmp_path / "model"), None, torch.float32)
    torch.testing.assert_close(saved.state_dict(), tiny.model(family).state_dict(), atol=0, rtol=0)


def test_a_model_that_mixes_tokens_outside_attention_takes_plain_rows():
    model = tiny.model()
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output.cumsum(1))
    assert not policy_of(model).shares_prefixes


def test_a_model_that_changes_its_logits_in_an_unknown_way_is_refused():
    model = tiny.model()
    model.register_forward_hook(lambda _, __, output: output.logits.mul_(2) is None or output)
    with pytest.raises(PacelineError, match="llama models are not supported"):
        policy_of(model)

"""Pushes to a replica on the learner's own machine, which maps the learner's buffers."""

import asyncio

import grpc
import pytest
import torch

from paceline.link import IN_MEMORY
from paceline.shared_memory import SharedMemory
from tests import tiny
from tests.rollout.pushing import CPU, pushed_engine, weights_of

PROMPT = list(range(20))


@pytest.fixture
def play():
    async def run(scene):
        async with pushed_engine(tiny.config(), CPU, shares_memory=True) as served:
            await scene(served)

    return lambda scene: asyncio.run(run(scene))


async def samples_from(served, model):
    [answer] = await served.sample(PROMPT, [0])
    expected = tiny.logprobs(model, PROMPT + answer.token_ids)[-len(answer.token_ids) :]
    return torch.allclose(torch.tensor(answer.logprobs), expected, atol=1e-3)


def test_one_buffer_serves_every_version_and_refilling_it_changes_nothing_in_the_replica(play, caplog):
    async def scene(served):
        names = set()
        for seed in (1, 2, 1):
            await served.push(weights := weights_of(model := tiny.model(seed=seed)))
            names.add(weights.trained.part.place.name)
            weights.trained.data.zero_()
            del weights
            assert await samples_from(served, model)
        assert len(names) == 1 and f"over {IN_MEMORY}" in caplog.text and "over gloo" not in caplog.text

    caplog.set_level("INFO", "paceline")
    play(scene)


def test_a_buffer_is_not_used_again_while_a_view_of_it_lives_or_after_a_failed_push(play):
    async def scene(served):
        view = (weights := weights_of(tiny.model())).trained.data[:8]
        first, kept = weights.trained.part.place.name, view.clone()
        del weights
        (weights := weights_of(tiny.model(seed=1))).trained.data[1000] ^= 1
        assert view.equal(kept) and weights.trained.part.place.name != first
        with pytest.raises(grpc.RpcError, match="checksum"):
            await served.push(weights)
        assert not weights.trained.memory.reusable

    play(scene)


def test_where_the_path_leads_elsewhere_the_weights_go_over_gloo(play):
    async def scene(served):
        weights = weights_of(model := tiny.model(seed=3))
        other = SharedMemory.of_size(weights.trained.part.size)
        weights.trained.part.place.path = other.place.path
        await served.push(weights)
        assert not served.feed.shares_memory and await samples_from(served, model)

    play(scene)

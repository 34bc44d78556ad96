"""From logits to tokens."""

import pytest
import torch

from paceline.proto.trajectory_pb2 import Sampling
from paceline_rollout.engines.draw import distribution, draw


@pytest.mark.parametrize("settings", [{}, {"top_k": 5}, {"top_p": 0.5}])
def test_evenly_spread_numbers_draw_each_token_as_often_as_it_is_likely(settings):
    sampling, count = Sampling(**{"temperature": 0.8, "top_p": 1} | settings), 20_000
    logits = 2 * torch.randn(2, 700, generator=torch.Generator().manual_seed(0))
    logprobs = distribution(logits, sampling)
    spread, edges = draw(logits, sampling, [[index / count for index in range(count)], [0.0, 1 - 2**-53]])
    shares = torch.tensor([token for token, _ in spread]).bincount(minlength=700) / count
    assert (shares - logprobs[0].exp()).abs().max() < 1.1 / count
    possible = logprobs[1].isfinite().nonzero()[:, 0].tolist()
    assert edges == [(token, logprobs[1, token].item()) for token in (possible[0], possible[-1])]

"""Turns logits into tokens, as vLLM does: temperature, then top-k, then top-p."""

import torch
from torch import Tensor

from paceline.proto.trajectory_pb2 import Sampling


def distribution(logits: Tensor, sampling: Sampling) -> Tensor:
    """[rows, vocabulary] logits to the log-probs that tokens are drawn from."""
    logits = logits.float() / (sampling.temperature or 1)
    if 0 < sampling.top_k < logits.shape[-1]:
        logits = logits.masked_fill(logits < logits.topk(sampling.top_k).values[:, -1:], -torch.inf)
    if sampling.top_p < 1:
        ordered, order = logits.softmax(-1).sort(descending=True)
        beyond = ordered.cumsum(-1) - ordered >= sampling.top_p
        logits = logits.masked_fill(beyond.scatter(1, order, beyond), -torch.inf)
    return logits.log_softmax(-1)


def draw(logits: Tensor, sampling: Sampling, uniforms: list[list[float]]) -> list[list[tuple[int, float]]]:
    """For each row of logits, a token and its log-prob for each of that row's numbers in [0, 1)."""
    logprobs, most = distribution(logits, sampling), max(map(len, uniforms))
    if sampling.temperature:
        # In fp32, sums near 1 would swallow the rarest tokens.
        cumulative = logprobs.exp().cumsum(1, dtype=torch.float64)
        points = cumulative.new_tensor([row + [0.0] * (most - len(row)) for row in uniforms]) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, points, right=True)
    else:
        tokens = logprobs.argmax(1, keepdim=True).expand(-1, most)
    drawn = zip(uniforms, tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True)
    return [list(zip(ids, values, strict=True))[: len(row)] for row, ids, values in drawn]

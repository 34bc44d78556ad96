"""Masked attention over many keys, in fp32 on CPU. Torch's fused kernel is bound by MKL's products: see `linear`."""

from typing import Any

import torch
from torch import Tensor

from paceline.model.linear import linear, suits

FEWEST_KEYS = 512
"""With fewer, the calls for each head cost more than they save."""


def is_long(key: Tensor) -> bool:
    return suits(key) and key.shape[2] >= FEWEST_KEYS


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """As `scaled_dot_product_attention`, for a batch of one."""
    # The query heads that share a key head are rows of one product.
    rows = (query * scale).reshape(key.shape[1], -1, query.shape[3])
    attended: Tensor = _Attention.apply(rows, key[0], value[0], mask)  # type: ignore[no-untyped-call]
    return attended.view(*query.shape[:3], -1)


def _weights(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    scores = linear(query, key)
    scores.view(-1, *bias.shape).add_(bias)
    return torch.softmax(scores, -1, out=scores)


class _Attention(torch.autograd.Function):
    """One head's weights are alive at a time, and the backward pass computes them again."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        bias, heads = torch.where(mask, 0.0, -torch.inf), zip(queries, keys, values, strict=True)
        attended = torch.stack([linear(_weights(query, key, bias), value.T) for query, key, value in heads])
        ctx.save_for_backward(mask, attended, queries, keys, values)
        return attended

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor | None, ...]:
        mask, attended, *inputs = ctx.saved_tensors
        bias, heads = torch.where(mask, 0.0, -torch.inf), []
        for query, key, value, grad, mean in zip(*inputs, grads, (grads * attended).sum(-1, True), strict=True):
            weights = _weights(query, key, bias)
            slopes = linear(grad, value).sub_(mean).mul_(weights)
            heads.append((linear(slopes, key.T), linear(query.T, slopes.T).T, linear(grad.T, weights.T).T))
        return *map(torch.stack, zip(*heads, strict=True)), None

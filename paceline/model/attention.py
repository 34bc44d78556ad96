"""Attention over a prefix tree, at the cost of the tree's paths rather than the square of its size.

A model switched to `IMPLEMENTATION` builds no mask and keeps no cache. It hands each layer's queries, keys and
values to the `attend` callable that its caller passed to the forward.
"""

import functools
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

from paceline.model import long_tile
from paceline.model.tree import Tree

IMPLEMENTATION = "paceline"
TILE = 256


@dataclass(frozen=True)
class Layer:
    """How one layer attends."""

    index: int
    scale: float
    window: int | None
    softcap: float | None

    def scores(self, products: Tensor) -> Tensor:
        scaled = products * self.scale
        return torch.tanh(scaled / self.softcap) * self.softcap if self.softcap else scaled


class Attend(Protocol):
    def __call__(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """[batch, heads, tokens, width] each, to [batch, tokens, heads, width]."""


def _delegate(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, *, attend: Attend, **given: Any
) -> tuple[Tensor, None]:
    # In bf16 the probe's tolerance could hide these.
    if attention_mask is not None or given.get("s_aux") is not None:
        raise ValueError("it has a mask of its own, or attention sinks")
    scale = given.get("scaling") or query.shape[-1] ** -0.5
    layer = Layer(module.layer_idx, scale, given.get("sliding_window"), given.get("softcap"))
    return attend(layer, query, key, value), None


AttentionInterface.register(IMPLEMENTATION, _delegate)


class TreeAttention:
    """One tree's inputs and index tensors, built once and used by every layer."""

    def __init__(self, tree: Tree, device: torch.device) -> None:
        self.tree, self.device = tree, device
        self._tiles: dict[int | None, tuple[Tensor, list[Tensor]]] = {}

    def inputs(self) -> dict[str, Any]:
        """The arguments of a forward over the tree."""
        ids, positions = (self._tensor(array)[None] for array in (self.tree.tokens, self.tree.positions))
        return {"input_ids": ids, "position_ids": positions, "use_cache": False, "attend": self}

    def __call__(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if query.is_cuda and query.dtype == torch.bfloat16 and not layer.softcap:
            return self.fused(layer, query, key, value)
        return self.tiled(layer, query, key, value)

    def fused(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """One flash-attention call: each sequence's own tokens are the last queries on its whole path."""
        seen, query_starts, key_starts, longest = self._branches
        query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
        attended: Any = varlen_attn(
            query,
            key[seen],
            value[seen],
            query_starts,
            key_starts,
            longest,
            longest,
            scale=layer.scale,
            window_size=(layer.window - 1 if layer.window else -1, 0),
            enable_gqa=True,
        )
        return torch.unsqueeze(attended, 0)

    def tiled(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """A masked call for each run of `TILE` queries, over only the keys that some of them see."""
        if layer.window not in self._tiles:
            self._tiles[layer.window] = self._cut_tiles(layer.window)
        seen, masks = self._tiles[layer.window]
        sizes = [mask.shape[1] for mask in masks]
        keys, values = (states.index_select(2, seen).split(sizes, 2) for states in (key, value))
        tiles = zip(query.split(TILE, 2), keys, values, masks, strict=True)
        return torch.cat([_masked(layer, *tile).transpose(1, 2) for tile in tiles], 1)

    def _cut_tiles(self, window: int | None) -> tuple[Tensor, list[Tensor]]:
        ends, positions = self.tree.ends, self.tree.positions
        seen, masks = [], []
        for start in range(0, len(ends), TILE):
            queries = np.arange(start, min(start + TILE, len(ends)))[:, None]
            keys = np.flatnonzero(ends[: start + TILE] > start)
            mask = (keys <= queries) & (queries < ends[keys])
            if window:
                mask &= positions[queries] - positions[keys] < window
            used = mask.any(0)
            seen.append(keys[used])
            masks.append(self._tensor(np.ascontiguousarray(mask[:, used])))
        return self._tensor(np.concatenate(seen)), masks

    @functools.cached_property
    def _branches(self) -> tuple[Tensor, Tensor, Tensor, int]:
        by_end = {int(path[-1]) + 1: path for path in self.tree.paths}
        ends = sorted(by_end)
        lengths = [len(by_end[end]) for end in ends]
        seen = self._tensor(np.concatenate([by_end[end] for end in ends]))
        return seen, self._tensor([0, *ends]).int(), self._tensor(np.cumsum([0, *lengths])).int(), max(lengths)

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.device)


def _masked(layer: Layer, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    if not layer.softcap:
        if long_tile.is_long(key):
            return long_tile.attend(query, key, value, mask, layer.scale)
        return scaled_dot_product_attention(query, key, value, mask, scale=layer.scale, enable_gqa=True)
    grouped = query.unflatten(1, (key.shape[1], -1))
    scores = layer.scores((grouped @ key[:, :, None].mT).float()).masked_fill(~mask, -torch.inf)
    return (scores.softmax(-1).to(value.dtype) @ value[:, :, None]).flatten(1, 2)


def use(model: PreTrainedModel, implementation: str) -> str:
    """Switches the model's attention, and returns what it had."""
    previous: str = model.config._attn_implementation
    model.config._attn_implementation = implementation
    return previous

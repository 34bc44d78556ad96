"""Runs a transformers model a token at a time over rows that can be added, forked and dropped."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from paceline.model.attention import Layer, TreeAttention
from paceline.model.tree import Tree


class Decoder(Protocol):
    def admit(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        """Adds a row for each prompt, and returns those rows' next-token logits."""

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Gives each row its next token, and returns every row's logits."""

    def keep(self, parents: Sequence[int]) -> None:
        """Row i becomes a copy of row `parents[i]`. Rows that keep their place cost nothing."""


def settle(parents: Sequence[int]) -> list[int]:
    """An order for the children of these rows in which as many as possible stay where their parent was."""
    staying = {parent: child for child, parent in enumerate(parents) if parent < len(parents)}
    moving = iter(set(range(len(parents))) - set(staying.values()))
    return [staying[place] if place in staying else next(moving) for place in range(len(parents))]


class _Cache:
    """Each layer's keys and values as [row, head, token, width], with room to grow."""

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self._tensors: dict[tuple[int, str], Tensor] = {}

    def view(self, layer: Layer, kind: str, like: Tensor) -> Tensor:
        """The part in use, enlarged first if `lengths` has outgrown it."""
        shape = (len(self.lengths), like.shape[1], max(self.lengths), like.shape[3])
        return self._fit((layer.index, kind), like, shape)[: shape[0], :, : shape[2]]

    def keep(self, parents: Sequence[int]) -> None:
        self.lengths = [self.lengths[parent] for parent in parents]
        moved = [row for row, parent in enumerate(parents) if row != parent and self.lengths[row]]
        if not parents:
            self._tensors.clear()
        elif moved:
            length = max(self.lengths[row] for row in moved)
            targets, sources = torch.tensor(moved), torch.tensor([parents[row] for row in moved])
            for name, tensor in self._tensors.items():
                tensor = self._fit(name, tensor, (len(parents), *tensor.shape[1:]))
                tensor[targets, :, :length] = tensor[sources, :, :length]

    def _fit(self, name: tuple[int, str], like: Tensor, shape: tuple[int, ...]) -> Tensor:
        old = self._tensors.get(name, like[:0, :, :0])
        if old.shape[0] < shape[0] or old.shape[2] < shape[2]:
            rows = old.shape[0] if old.shape[0] >= shape[0] else shape[0] + shape[0] // 4
            tokens = old.shape[2] if old.shape[2] >= shape[2] else shape[2] + max(32, shape[2] // 4)
            self._tensors[name] = like.new_zeros(rows, shape[1], tokens, shape[3])
            self._tensors[name][: old.shape[0], :, : old.shape[2]] = old
        return self._tensors[name]


class TreeDecoder:
    """Prompts are prefilled together as a prefix tree, and each one's cache is read by all of its rows."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._prompts, self._answers = _Cache(), _Cache()
        self._prompt_of: list[int] = []

    def admit(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        tree = TreeAttention(Tree.of([np.array(prompt) for prompt in prompts]), self._model.device)
        first, longest = len(self._prompts.lengths), max(map(len, prompts))
        self._prompts.lengths += map(len, prompts)
        self._answers.lengths += [0] * len(prompts)
        self._prompt_of += range(first, first + len(prompts))
        paths = self._tensor(np.stack([np.pad(path, (0, longest - len(path)), "edge") for path in tree.tree.paths]))

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            for kind, states in (("key", key), ("value", value)):
                self._prompts.view(layer, kind, states)[first:, :, :longest] = states[0][:, paths].transpose(0, 1)
            return tree(layer, query, key, value)

        logits: Tensor = self._model(**tree.inputs() | {"attend": attend}, logits_to_keep=paths[:, -1]).logits
        return logits[0]

    def step(self, tokens: Sequence[int]) -> Tensor:
        rows, prompt_of, at = (
            self._tensor(each) for each in (range(len(tokens)), self._prompt_of, self._answers.lengths)
        )
        self._answers.lengths = [length + 1 for length in self._answers.lengths]
        prompt_lengths = self._tensor(self._prompts.lengths)[prompt_of, None]
        positions = prompt_lengths + at[:, None]

        # A prompt's rows attend to it in one product: `members[p, s]` is the row in seat s of prompt p.
        seat = (prompt_of[:, None] == prompt_of).tril(-1).sum(1)
        members = seat.new_zeros(len(self._prompts.lengths), int(seat.max()) + 1)
        members[prompt_of, seat] = rows
        in_prompt, in_answer = (self._tensor(range(max(cache.lengths))) for cache in (self._prompts, self._answers))
        # How far back each cached token is; below 0 for padding.
        ages = torch.cat([(positions - in_prompt).where(in_prompt < prompt_lengths, -1), at[:, None] - in_answer], 1)
        ages = ages[:, None, None]

        @functools.cache
        def bias(window: int | None) -> Tensor:
            return torch.where((ages < 0) | (ages >= window) if window else ages < 0, -torch.inf, 0.0)

        @functools.cache
        def orders(heads: int) -> tuple[Tensor, Tensor]:
            """From [row, head] to [prompt, head, seat], and back."""
            head = self._tensor(range(heads))
            there = members[:, None] * heads + head[:, None]
            return there.flatten(), ((prompt_of[:, None] * heads + head) * members.shape[1] + seat[:, None]).flatten()

        def times_prompts(per_row: Tensor, cached: Tensor) -> Tensor:
            there, back = orders(cached.shape[1])
            product = per_row.flatten(0, 1).index_select(0, there).view(*cached.shape[:2], -1, cached.shape[2]) @ cached
            return product.view(len(there), -1).index_select(0, back).view(*per_row.shape[:3], -1)

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = self._answers.view(layer, "key", key), self._answers.view(layer, "value", value)
            keys[rows, :, at], values[rows, :, at] = key[:, :, 0], value[:, :, 0]
            query = query.reshape(*key.shape[:2], -1, key.shape[3])
            products = torch.cat([times_prompts(query, self._prompts.view(layer, "key", key).mT), query @ keys.mT], -1)
            weights = layer.scores(products.float()).add_(bias(layer.window)).softmax(-1).to(value.dtype)
            on_prompt, on_answer = weights.split([len(in_prompt), len(in_answer)], -1)
            attended = times_prompts(on_prompt, self._prompts.view(layer, "value", value)).add_(on_answer @ values)
            return attended.view(len(rows), 1, -1, attended.shape[-1])

        output = self._model(self._tensor(tokens)[:, None], position_ids=positions, use_cache=False, attend=attend)
        logits: Tensor = output.logits
        return logits[:, 0]

    def keep(self, parents: Sequence[int]) -> None:
        self._answers.keep(parents)
        used = list({self._prompt_of[parent] for parent in parents})
        used = [used[index] for index in settle(used)]
        self._prompts.keep(used)
        self._prompt_of = [used.index(self._prompt_of[parent]) for parent in parents]

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self._model.device)


class PlainDecoder:
    """For models that cannot share prefixes by masking: each prompt's rows are a batch with the model's own cache."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        takes = inspect.signature(model.forward).parameters
        self._argument = "cache_params" if "cache_params" in takes else "past_key_values"
        self._batches: list[tuple[Any, list[int]]] = []
        """A cache, and the rows that it holds."""

    def admit(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        logits = []
        for prompt in prompts:
            output = self._forward([list(prompt)], None)
            self._batches.append((output[self._argument], [sum(len(rows) for _, rows in self._batches)]))
            logits.append(output.logits[0, -1])
        return torch.stack(logits)

    def step(self, tokens: Sequence[int]) -> Tensor:
        logits: dict[int, Tensor] = {}
        for cache, rows in self._batches:
            logits.update(zip(rows, self._forward([[tokens[row]] for row in rows], cache).logits[:, -1], strict=True))
        return torch.stack([logits[row] for row in range(len(tokens))])

    def keep(self, parents: Sequence[int]) -> None:
        batches, self._batches = self._batches, []
        for cache, rows in batches:
            if children := [row for row, parent in enumerate(parents) if parent in rows]:
                cache.reorder_cache(torch.tensor([rows.index(parents[row]) for row in children]))
                self._batches.append((cache, children))

    def _forward(self, ids: list[list[int]], cache: Any) -> Any:
        inputs = torch.tensor(ids, device=self._model.device)
        return self._model(inputs, use_cache=True, logits_to_keep=1, **{self._argument: cache})

"""Matrix products on CPU through oneDNN, which torch uses for bf16 but not for fp32.

Torch's own fp32 path is MKL, which takes half the speed on AMD's AVX-512 processors, and less with few rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel


def _suits(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias`, on any device. It records no gradient."""
    if not _suits(weight):
        return nn.functional.linear(inputs, weight, bias)
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        rows = grad.flatten(0, -2)
        return (
            linear(grad, weight.T) if for_inputs else None,
            linear(rows.T, inputs.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def _layers(model: nn.Module) -> list[nn.Linear]:
    return [module for module in model.modules() if type(module) is nn.Linear and _suits(module.weight)]


def speed_up_training(model: nn.Module) -> None:
    def forward(layer: nn.Linear, inputs: Tensor) -> Any:
        return _Linear.apply(inputs, layer.weight, layer.bias)  # type: ignore[no-untyped-call]

    for layer in _layers(model):
        layer.forward = partial(forward, layer)  # type: ignore[method-assign]


class SamplingWeights:
    """Gives a model's linear layers their weights in oneDNN's blocked layout, and is how to `set` any weight.

    The plain ones are freed, unless `works()` then says that something reads them past their layers.
    """

    def __init__(self, model: PreTrainedModel, works: Callable[[], bool]) -> None:
        self._blocked: dict[Tensor, Tensor] = {}
        self._freed: set[Tensor] = set()
        for layer in _layers(model):
            weight = layer.weight
            if weight not in self._blocked:
                self._blocked[weight] = _blocked(weight)
            layer.forward = partial(linear, weight=self._blocked[weight], bias=layer.bias)  # type: ignore[method-assign]
            if weight is not model.get_input_embeddings().weight:
                weight.data = torch.tensor(torch.nan).expand(weight.shape)
                self._freed.add(weight)
        if self._freed and not works():
            while self._freed:
                weight = self._freed.pop()
                weight.data = self._blocked[weight].to_dense()

    def set(self, weight: Tensor, value: Tensor) -> None:
        if weight in self._blocked:
            # Replacing every copy at every push would fragment the heap by more than the model's size.
            self._blocked[weight].copy_(_blocked(value.to(weight.dtype)))
        if weight not in self._freed:
            weight.copy_(value)


def _blocked(weight: Tensor) -> Tensor:
    blocked: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 32)
    return blocked

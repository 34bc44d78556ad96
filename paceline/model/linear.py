"""Matrix products on CPU through oneDNN, which torch uses for bf16 but not for fp32.

Torch's own fp32 path is MKL, which takes half the speed on AMD's AVX-512 processors, and less with few rows.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

_SAME_INPUT = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
"""With few rows, each call costs as much as a small layer's arithmetic. A wrong guess here would only be slower."""


def suits(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias`, on any device. It records no gradient."""
    if not suits(weight):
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


def _layers(model: nn.Module) -> dict[str, nn.Linear]:
    return {name: each for name, each in model.named_modules() if type(each) is nn.Linear and suits(each.weight)}


def speed_up_training(model: nn.Module) -> None:
    def forward(layer: nn.Linear, inputs: Tensor) -> Any:
        return _Linear.apply(inputs, layer.weight, layer.bias)  # type: ignore[no-untyped-call]

    for layer in _layers(model).values():
        layer.forward = partial(forward, layer)  # type: ignore[method-assign]


class _Product:
    """Layers that read the same input, as one product with a weight in oneDNN's blocked layout."""

    def __init__(self, layers: list[nn.Linear]) -> None:
        self._layers, self._sizes = layers, [layer.out_features for layer in layers]
        self._blocked = _blocked([layer.weight for layer in layers])
        self._arrived: dict[Tensor, Tensor] = {}
        self._inputs: Tensor | None = None
        self._outputs: dict[nn.Linear, Tensor] = {}
        for layer in layers:
            layer.forward = partial(self._forward, layer)  # type: ignore[method-assign]

    def set(self, weight: Tensor, value: Tensor) -> None:
        self._arrived[weight] = value.to(weight.dtype)
        if len(self._arrived) == len(self._layers):
            # Replacing every copy at every push would fragment the heap by more than the model's size.
            self._blocked.copy_(_blocked([self._arrived.pop(layer.weight) for layer in self._layers]))

    def plain(self) -> dict[Tensor, Tensor]:
        return dict(
            zip((layer.weight for layer in self._layers), self._blocked.to_dense().split(self._sizes), strict=True)
        )

    def _forward(self, layer: nn.Linear, inputs: Tensor) -> Tensor:
        if len(self._layers) == 1:
            return linear(inputs, self._blocked, layer.bias)
        if inputs is not self._inputs or layer not in self._outputs:
            self._outputs = dict(zip(self._layers, linear(inputs, self._blocked).split(self._sizes, -1), strict=True))
        outputs = self._outputs.pop(layer)
        self._inputs = inputs if self._outputs else None
        return outputs.contiguous() if layer.bias is None else outputs + layer.bias


class SamplingWeights:
    """Speeds up a model's linear layers for sampling, and is from then on how to `set` any of its weights.

    The plain weights are freed, unless `works()` then says that something reads them past their layers.
    """

    def __init__(self, model: PreTrainedModel, works: Callable[[], bool]) -> None:
        together = defaultdict(list)
        for name, layer in _layers(model).items():
            parent, _, own = name.rpartition(".")
            together[parent, _SAME_INPUT.get(own, own)].append(layer)
        self._products: defaultdict[Tensor, list[_Product]] = defaultdict(list)
        self._freed: set[Tensor] = set()
        for layers in together.values():
            for alike in [layers] if len({layer.in_features for layer in layers}) == 1 else [[each] for each in layers]:
                product = _Product(alike)
                for weight in (layer.weight for layer in alike):
                    self._products[weight].append(product)
                    if weight is not model.get_input_embeddings().weight:
                        weight.data = torch.tensor(torch.nan).expand(weight.shape)
                        self._freed.add(weight)
        if self._freed and not works():
            while self._freed:
                weight = self._freed.pop()
                weight.data = self._products[weight][0].plain()[weight].clone()

    def set(self, weight: Tensor, value: Tensor) -> None:
        for product in self._products.get(weight, ()):
            product.set(weight, value)
        if weight not in self._freed:
            weight.copy_(value)


def _blocked(weights: list[Tensor]) -> Tensor:
    weight = torch.cat(weights) if len(weights) > 1 else weights[0]
    blocked: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 32)
    return blocked

"""A version of the weights as flat, checksummed buffers in shared host memory."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
import xxhash
from torch import Tensor

from paceline.proto.rollout_pb2 import Part
from paceline.shared_memory import SharedMemory

_ALIGNMENT = 64
LEFT, RIGHT = ".left", ".right"


def checksum(data: Tensor) -> int:
    return xxhash.xxh3_64_intdigest(data.numpy().data)


@dataclass(frozen=True)
class Buffer:
    """Bytes, and the `Part` that says which tensors they are."""

    part: Part
    data: Tensor
    memory: SharedMemory

    @classmethod
    def on(cls, part: Part, memory: SharedMemory) -> "Buffer":
        part.place.CopyFrom(memory.place)
        return cls(part, memory.tensor(), memory)

    @classmethod
    def of(cls, layout: Mapping[str, Tensor], values: Iterable[tuple[str, Tensor]] | None = None) -> "Buffer":
        """Copies the tensors in. With `values`, which may come one at a time, `layout` gives only shapes."""
        part = Part()
        for name, like in layout.items():
            part.tensors.add(
                name=name, shape=like.shape, dtype=str(like.dtype).removeprefix("torch."), offset=part.size
            )
            part.size += math.ceil(like.nbytes / _ALIGNMENT) * _ALIGNMENT
        buffer = cls.on(part, SharedMemory.of_size(part.size))
        buffer.memory.reusable = True
        views = buffer.views()
        for name, tensor in values or layout.items():
            views.pop(name).copy_(tensor.detach())
        assert not views, f"no values were given for {list(views)}"
        part.checksum = checksum(buffer.data)
        return buffer

    def views(self) -> dict[str, Tensor]:
        return {
            span.name: self.data[span.offset :]
            .view(getattr(torch, span.dtype))[: math.prod(span.shape)]
            .view(tuple(span.shape))
            for span in self.part.tensors
        }


@dataclass(frozen=True)
class Weights:
    """A whole model. `frozen` is what training never changes: any saved buffers and, with LoRA, the base."""

    trained: Buffer
    frozen: Buffer | None = None
    lora_scale: float = 0.0

    def tensors(self, device: torch.device | str = "cpu") -> Iterator[tuple[str, Tensor]]:
        """Each weight under transformers' name, with adapters merged in. A tied weight comes once."""
        tensors = (self.frozen.views() if self.frozen else {}) | self.trained.views()
        for name, tensor in tensors.items():
            if name + LEFT in tensors:
                base, left, right = (tensors[name + suffix].to(device).float() for suffix in ("", LEFT, RIGHT))
                yield name, base.addmm(left, right, alpha=self.lora_scale).to(tensor.dtype)
            elif not name.endswith((LEFT, RIGHT)):
                yield name, tensor

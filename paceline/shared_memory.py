"""Memory that other processes of this machine can map, and that is gone with the last of them.

Unlike a file in /dev/shm, it is not held to a container's small quota and is never left behind.
"""

import mmap
import os
import secrets
import weakref
from collections import deque
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from paceline.proto.rollout_pb2 import Place

_spare: deque["SharedMemory"] = deque(maxlen=1)


class SharedMemory:
    def __init__(self, descriptor: int, name: str, size: int) -> None:
        weakref.finalize(self, os.close, descriptor)
        self._map = mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        self.place = Place(path=f"/proc/{os.getpid()}/fd/{descriptor}", name=name)
        self.reusable = False
        """Once no tensor is left on it, `of_size` may hand it out again."""

    @classmethod
    def of_size(cls, size: int) -> "SharedMemory":
        """Faulting in fresh pages takes many times longer than filling old ones, so the last to be freed is kept."""
        if _spare and len((spare := _spare.pop())._map) == size:
            return spare
        descriptor = os.memfd_create(name := f"paceline-{secrets.token_hex(16)}")
        os.ftruncate(descriptor, size)
        return cls(descriptor, name, size)

    @classmethod
    def at(cls, place: Place, size: int) -> "SharedMemory":
        """Raises OSError where the path means nothing, or something else, as it does in another container."""
        if str(Path(place.path).readlink()) != f"/memfd:{place.name} (deleted)":
            raise FileNotFoundError(place.path)
        return cls(os.open(place.path, os.O_RDWR), place.name, size)

    def tensor(self) -> Tensor:
        """Its bytes. This tensor, and every view of it, keeps the memory alive."""
        array = np.frombuffer(self._map, np.uint8)
        weakref.finalize(array, self._freed)
        return torch.from_numpy(array)

    def _freed(self) -> None:
        if self.reusable:
            _spare.append(self)

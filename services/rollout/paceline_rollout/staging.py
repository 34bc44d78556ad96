"""Gets a push into shared host memory and verifies it, while the engine goes on sampling."""

from dataclasses import dataclass

from paceline.errors import PacelineError
from paceline.link import Link
from paceline.proto.rollout_pb2 import Manifest, Part
from paceline.shared_memory import SharedMemory
from paceline.weights import Buffer, Weights, checksum


@dataclass(frozen=True)
class Staged:
    """A whole, verified version. Its manifest says where it is, so an engine's worker processes can open it too."""

    manifest: Manifest
    weights: Weights

    @classmethod
    def at(cls, manifest: Manifest) -> "Staged":
        trained, frozen = (
            Buffer.on(part, SharedMemory.at(part.place, part.size)) if part.size else None
            for part in (manifest.trained, manifest.frozen)
        )
        assert trained
        return cls(manifest, Weights(trained, frozen, manifest.lora_scale))


class Staging:
    """The receiving end of one link. Its memory goes with it, as a failed transfer may still write there.

    With no link, nothing is carried: it maps the memory of a learner on the same machine.
    """

    def __init__(self, link: Link | None) -> None:
        self._link = link
        self._frozen: Buffer | None = None
        self._trained: Buffer | None = None

    def receive(self, manifest: Manifest) -> Staged:
        if manifest.frozen.size:
            self._frozen = self._verified(manifest.frozen, None)
        elif self._frozen:
            manifest.frozen.CopyFrom(self._frozen.part)
        self._trained = self._verified(manifest.trained, self._trained)
        return Staged(manifest, Weights(self._trained, self._frozen, manifest.lora_scale))

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _verified(self, part: Part, last: Buffer | None) -> Buffer:
        if last and (self._link or last.part.place.name == part.place.name):
            memory = last.memory
        else:
            memory = SharedMemory.of_size(part.size) if self._link else SharedMemory.at(part.place, part.size)
        buffer = Buffer.on(part, memory)
        if self._link:
            self._link.carry(buffer.data)
        if checksum(buffer.data) != part.checksum:
            raise PacelineError("the weights arrived damaged: their checksum does not match")
        return buffer

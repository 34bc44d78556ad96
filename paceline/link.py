"""A two-member process group that carries buffers from the learner to one replica, over NCCL or gloo.

Each replica has a group of its own: in a shared one, a member that dies leaves all the others waiting.
After any error a link is spent, and so is the buffer that it was filling, which may still be written to.
"""

import socket
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store, TCPStore

from paceline.proto.rollout_pb2 import LinkRequest

IN_MEMORY = "memory"
"""The backend of a replica that maps the learner's own buffers, and so needs no link."""
BUCKET_BYTES = 64 << 20
TIMEOUT = timedelta(seconds=30)
"""For forming the group, and for each bucket."""


def gpu_id(device: torch.device) -> str:
    """Names a card alike in every process, whatever CUDA_VISIBLE_DEVICES each has. Empty for the CPU."""
    return str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else ""


def backend_between(first_gpu: str, second_gpu: str, share_memory: bool = False) -> str:
    """NCCL needs a card at each end, and refuses two ranks on the same one."""
    if first_gpu and second_gpu and first_gpu != second_gpu:
        return "nccl"
    return IN_MEMORY if share_memory else "gloo"


def invite(host: str, backend: str) -> tuple[LinkRequest, Store]:
    """Opens the sender's meeting point. Left to itself, torch would listen on every interface."""
    listener = socket.create_server((host, 0))
    port = listener.getsockname()[1]
    store = TCPStore(host, port, 2, True, TIMEOUT, wait_for_workers=False, master_listen_fd=listener.detach())
    return LinkRequest(host=host, port=port, backend=backend), store


class Link:
    """The sender passes the store that `invite` gave it. Every method blocks, up to `TIMEOUT` at a time."""

    def __init__(self, request: LinkRequest, host: str, device: torch.device, store: Store | None = None) -> None:
        self._sends = store is not None
        self._device = torch.device("cuda", device.index or 0) if request.backend == "nccl" else None
        self._store = store or TCPStore(request.host, request.port, 2, False, TIMEOUT)
        rank = 0 if self._sends else 1
        self._group: Any
        if self._device:
            options: Any = dist.ProcessGroupNCCL.Options()
            # Our own wait must give up first: NCCL's watchdog would end the whole process.
            options._timeout = 4 * TIMEOUT
            self._group = dist.ProcessGroupNCCL(self._store, rank, 2, options)
        else:
            options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
            options._timeout, options._devices = TIMEOUT, [dist.ProcessGroupGloo.create_device(hostname=host)]
            self._group = dist.ProcessGroupGloo(self._store, rank, 2, options)

    def carry(self, *buffers: Tensor) -> None:
        """Sends host bytes, or receives into them. A GPU holds one bucket at a time."""
        buckets = [bucket for data in buffers for bucket in data.split(BUCKET_BYTES)]
        if not self._device:
            for bucket in buckets:
                self._broadcast(bucket)
            return
        # A stream of its own lets the transfer overlap with training or sampling.
        with torch.cuda.device(self._device), torch.cuda.stream(torch.cuda.Stream(self._device)):
            scratch = torch.empty(BUCKET_BYTES, dtype=torch.uint8, device=self._device)
            for bucket in buckets:
                on_card = scratch[: len(bucket)]
                if self._sends:
                    self._broadcast(on_card.copy_(bucket))
                else:
                    self._broadcast(on_card)
                    bucket.copy_(on_card)

    def close(self) -> None:
        self._group.abort()

    def _broadcast(self, bucket: Tensor) -> None:
        self._group.broadcast([bucket], dist.BroadcastOptions()).wait(TIMEOUT)

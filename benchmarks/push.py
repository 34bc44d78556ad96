"""Times a push beside a bare broadcast of as many bytes between the same two processes: `python -m benchmarks.push`.

A push runs from the learner's tensors to a verified copy in the replica. The engine's swap is left out.
"""

import asyncio
import multiprocessing
import os
import statistics
import time

import torch

from paceline import link
from paceline.proto import rollout_pb2, rollout_pb2_grpc
from paceline.service import LOOPBACK, Listen, Service
from paceline.weights import Buffer, Weights
from paceline_learner.feed import Feed
from paceline_rollout.receiver import Receiver

ROUNDS = 7


class NoEngine:
    async def load(self, staged):
        pass


def _timed_broadcasts(end: link.Link, size: int, device: torch.device) -> float:
    data, times = torch.ones(size, dtype=torch.uint8, device=device), []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        end._broadcast(data)
        # A send may return before the bytes have arrived, but the next cannot.
        end._broadcast(data[:1])
        data[0].item()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def _replica(pipe, size: int, device: torch.device) -> None:
    async def serve() -> None:
        service, receiver = Service("rollout", Listen()), Receiver(LOOPBACK, device)
        receiver.engine, receiver.owner = NoEngine(), lambda: asyncio.sleep(0, "learner")
        rollout_pb2_grpc.add_RolloutServicer_to_server(receiver, service.grpc)
        async with service.running():
            pipe.send(service.grpc_address)
            await asyncio.to_thread(pipe.recv)

    os.environ["NCCL_HOSTID"] = "replica"  # on one card, NCCL takes two ends only if they seem to be two hosts
    _timed_broadcasts(link.Link(rollout_pb2.LinkRequest.FromString(pipe.recv()), LOOPBACK, device), size, device)
    asyncio.run(serve())


async def _timed_pushes(address: str, size: int, device: torch.device, backend: str) -> tuple[float, float]:
    replica = rollout_pb2.Replica(name="replica", address=address, gpu="another" if backend == "nccl" else "")
    feed, copies, pushes = Feed(replica, "learner", LOOPBACK, device), [], []
    feed.shares_memory = backend == link.IN_MEMORY
    tensors = dict(enumerate(torch.ones(size, dtype=torch.uint8, device=device).chunk(256)))
    for version in range(ROUNDS):
        began = time.perf_counter()
        weights = Weights(Buffer.of({str(name): tensor for name, tensor in tensors.items()}))
        copies.append(time.perf_counter() - began)
        await feed.push(weights, version)
        pushes.append(time.perf_counter() - began)
        del weights
    await feed.close()
    return statistics.median(copies), statistics.median(pushes)


def compare(size: int, device: torch.device) -> None:
    backend, context = "nccl" if device.type == "cuda" else "gloo", multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    os.environ.update(NCCL_HOSTID="learner", NCCL_SOCKET_IFNAME="lo")
    (replica := context.Process(target=_replica, args=(theirs, size, device), daemon=True)).start()
    request, store = link.invite(LOOPBACK, backend)
    ours.send(request.SerializeToString())
    bare = _timed_broadcasts(link.Link(request, LOOPBACK, device, store), size, device)
    print(f"{size / 1e6:,.0f} MB, bare {backend} broadcast: {bare:.3f} s")
    address = ours.recv()
    for way in (backend, link.IN_MEMORY):
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        copy, push = asyncio.run(_timed_pushes(address, size, device, way))
        print(f"  push by {way}: {push:.3f} s, {push / bare:.2f} times that; training waits {copy:.3f} s of it")
        if device.type == "cuda":
            print(f"  extra memory on the card: {(torch.cuda.max_memory_allocated() - size) / 2**20:.0f} MiB")
    ours.send("done")
    replica.join(10)


if __name__ == "__main__":
    for megabytes in (54, 540, 2700):
        compare(megabytes * 10**6, torch.device("cpu"))

"""Divides a machine between the learner and the replicas, and picks the memory settings that the user left open."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from paceline.config import RunConfig
from paceline.errors import PacelineError
from paceline.launch.memory import GIB, SAMPLER_ASLEEP, Shape, learner_memory, sampler_memory
from paceline.machine import may_have_gpu, usable_cores

_USABLE = 0.92
"""The rest of a card is left for fragmentation."""
_SAMPLER_SHARE = 0.25
"""With less of a shared card than this, a replica would run too few episodes at once."""


@dataclass(frozen=True)
class Gpu:
    name: str
    """As CUDA_VISIBLE_DEVICES takes it."""
    memory: int


@dataclass(frozen=True)
class Placement:
    config: RunConfig
    """With the choices filled in."""
    learner: list[Gpu]
    replicas: list[list[Gpu]]
    fits: bool = True

    def seat(self, service: str, on: Sequence[Gpu]) -> dict[str, str]:
        """The variables that give one of a service's processes its cards or, with none, its share of the cores."""
        cards = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.name for gpu in on)}
        # Threads that outnumber the cores wait for each other. On-policy, the learner and replicas take turns.
        allowed = usable_cores()
        cores = min(allowed, psutil.cpu_count(logical=False) or allowed)
        peers = len(self.replicas) if service == "rollout" else self.config.learner.ranks or 1
        halves = 2 if self.config.max_lag and not self.learner else 1
        return cards if on else cards | {"OMP_NUM_THREADS": str(max(1, cores // halves // peers))}


def visible_gpus() -> list[Gpu]:
    if not may_have_gpu():
        return []
    import torch

    count = torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    return [Gpu(names[index].strip(), torch.cuda.get_device_properties(index).total_memory) for index in range(count)]


def place(config: RunConfig, gpus: Sequence[Gpu], shape: Shape | None = None) -> Placement:
    """The fastest arrangement that the estimate says will fit or, if none will, the most frugal."""
    if not gpus:
        if config.rollout.device == "cuda":
            raise PacelineError("rollout.device is cuda, but torch finds no GPU")
        if config.rollout.engine != "vllm" and (names := config.rollout.vllm_only()):
            raise PacelineError(f"rollout.{names[0]} is for vLLM; without a GPU that needs rollout.engine: vllm")
        return Placement(config, [], [[]] * (config.rollout.replicas or 1))
    shape = shape or Shape.of(config)
    candidates = list(_candidates(config, list(gpus), shape))
    if not candidates:
        raise PacelineError(
            f"learner.ranks, rollout.replicas and rollout.tensor_parallel ask for more than the {len(gpus)} GPUs here"
        )
    return next((each for each in candidates if each.fits), candidates[-1])


def place_replicas(config: RunConfig, gpus: Sequence[Gpu]) -> Placement:
    """For evaluation alone, where no learner needs a GPU."""
    config = _with(config, learner={"offload_while_sampling": None}, rollout={"sleep": None, "gpu_share": None})
    if not gpus or config.rollout.device == "cpu":
        return place(config, [])
    width = _replica_widths(config, gpus, Shape.of(config))[0]
    replicas = _from_the_back(list(gpus), config.rollout.replicas or len(gpus) // width, width)
    if not replicas:
        raise PacelineError(f"rollout.replicas and rollout.tensor_parallel ask for more than the {len(gpus)} GPUs here")
    return Placement(_with(config, rollout={"device": "cuda", "tensor_parallel": width}), [], replicas)


def _candidates(config: RunConfig, gpus: list[Gpu], shape: Shape) -> Iterator[Placement]:
    """From the fastest to the most frugal. Only an optimizer on the host is slower than any division of the GPUs."""
    card = _usable(gpus)
    for offload in _open(
        config.learner.offload_optimizer, False, *[True] * (not config.learner.offload_while_sampling)
    ):
        for learner, replicas in _divisions(config, gpus, shape):
            shared = any(gpu in learner for replica in replicas for gpu in replica)
            may_sleep = shared and not config.max_lag and _uses_vllm(config)
            for (sleep, away), stage, recompute, budget in itertools.product(
                _turn_taking(config, may_sleep, offload),
                _open(config.learner.zero_stage, 2, *[3] * (len(learner) * config.learner.nodes > 1)),
                _open(config.learner.activation_checkpointing, False, True),
                _open(config.learner.token_budget, 16384, 8192, 4096),
            ):
                tried = _with(
                    config,
                    learner={
                        "ranks": len(learner),
                        "zero_stage": stage,
                        "offload_optimizer": offload,
                        "offload_while_sampling": away,
                        "activation_checkpointing": recompute,
                        "token_budget": budget,
                    },
                    rollout={"replicas": len(replicas), "tensor_parallel": len(replicas[0]) or None, "sleep": sleep},
                )
                yield _judge(tried, learner, replicas, shape, card, shared)


def _judge(
    config: RunConfig, learner: list[Gpu], replicas: list[list[Gpu]], shape: Shape, card: float, shared: bool
) -> Placement:
    needs, rollout = learner_memory(config, shape), config.rollout
    fits = needs.peak + (SAMPLER_ASLEEP if shared and rollout.sleep else 0) <= card
    if shared:
        beside = needs.between_updates(config.learner.offload_while_sampling) if rollout.sleep else needs.peak
        wanted, left = max(sampler_memory(config, shape), _SAMPLER_SHARE * card), card - beside - GIB
        given = rollout.gpu_share * card / _USABLE if rollout.gpu_share else max(left, min(wanted, card))
        fits &= given <= left
        if _uses_vllm(config):
            config = _with(config, rollout={"gpu_share": rollout.gpu_share or int(100 * given * _USABLE / card) / 100})
    return Placement(config, learner, replicas, fits)


def _turn_taking(config: RunConfig, may_sleep: bool, offload: bool) -> Iterator[tuple[bool, bool]]:
    for sleep in _open(config.rollout.sleep, False, *[True] * may_sleep):
        for away in _open(config.learner.offload_while_sampling, False, *[True] * (sleep and not offload)):
            yield sleep, away


def _divisions(config: RunConfig, gpus: list[Gpu], shape: Shape) -> Iterator[tuple[list[Gpu], list[list[Gpu]]]]:
    """The learner takes GPUs from the front, and replicas from the back. They share where those meet."""
    rollout, count = config.rollout, len(gpus)
    if (config.learner.ranks or 1) > count:
        return
    if rollout.device == "cpu":
        yield gpus[: config.learner.ranks], [[]] * (rollout.replicas or 1)
        return
    for width in _replica_widths(config, gpus, shape):
        # On-policy, the two take turns anyway, so each may as well have every GPU.
        apart = list(range(count // 2, count - width + 1)) if config.max_lag and count > 1 else []
        if rollout.replicas and count > rollout.replicas * width:
            apart = [count - rollout.replicas * width]
        for ranks in _open(config.learner.ranks, *apart, count):
            if replicas := _from_the_back(gpus, rollout.replicas or (count - ranks) // width or count // width, width):
                yield gpus[:ranks], replicas


def _replica_widths(config: RunConfig, gpus: Sequence[Gpu], shape: Shape) -> Sequence[int]:
    """The numbers of GPUs that hold a replica, fewest first."""
    widths = [2**power for power in range(len(gpus).bit_length())] if _uses_vllm(config) else [1]
    roomy = (n for n in widths if sampler_memory(_with(config, rollout={"tensor_parallel": n}), shape) <= _usable(gpus))
    return _open(config.rollout.tensor_parallel, *[*roomy] or widths[-1:])


def _from_the_back(gpus: list[Gpu], replicas: int, width: int) -> list[list[Gpu]]:
    """Nothing if there are too few."""
    starts = range(len(gpus) - width, -1, -width)[:replicas]
    return [gpus[start : start + width] for start in starts] if len(starts) == replicas else []


def _uses_vllm(config: RunConfig) -> bool:
    return config.rollout.engine_for(config.rollout.device != "cpu") == "vllm"


def _usable(gpus: Sequence[Gpu]) -> float:
    return _USABLE * min(gpu.memory for gpu in gpus)


def _open(given: Any, *choices: Any) -> Sequence[Any]:
    return choices if given is None else [given]


def _with(config: RunConfig, **sections: dict[str, Any]) -> RunConfig:
    changed = {name: getattr(config, name).model_copy(update=values) for name, values in sections.items()}
    return config.model_copy(update=changed)


def describe(placement: Placement, shape: Shape) -> Iterator[str]:
    """The estimate and the choices, a line each."""
    config, needs = placement.config, learner_memory(placement.config, shape)
    adapters = f", and about {shape.trained:,} in adapters" if config.lora else ""
    yield f"{shape.parameters:,} parameters{adapters}"
    if not placement.learner:
        yield "there is no GPU here, so everything runs on the CPU. On GPUs, these settings would take:"
    yield (
        f"learner: about {needs.peak / GIB:.1f} GiB a GPU (weights {needs.weights / GIB:.1f}, "
        f"optimizer {needs.optimizer / GIB:.1f}, during an update {needs.working / GIB:.1f})"
    )
    yield f"replica: at least {sampler_memory(config, shape) / GIB:.1f} GiB a GPU"
    if not placement.learner:
        return
    on = ["+".join(gpu.name for gpu in gpus) or "CPU" for gpus in (placement.learner, *placement.replicas)]
    yield f"learner on GPU {on[0]}; replicas on {', '.join(on[1:])}"
    for section in ("learner", "rollout"):
        chosen = getattr(config, section).model_dump(exclude_defaults=True)
        yield " ".join(
            f"{section}.{name}={str(value).lower()}" for name, value in chosen.items() if not isinstance(value, dict)
        )
    if not placement.fits:
        yield "by this estimate even these do not fit: try lora, a smaller model or a lower sampling.max_tokens"

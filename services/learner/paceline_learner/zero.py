"""DeepSpeed behind one class: ZeRO's step, and whole tensors in and out of its partitions.

Every method is a collective: all ranks call it, in the same order.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed import utils as fragments
from pydantic import ValidationError
from torch import Tensor, nn
from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config
from transformers.modeling_layers import GradientCheckpointingLayer

from paceline.config import RunConfig
from paceline.errors import PacelineError
from paceline.link import BUCKET_BYTES

# Otherwise DeepSpeed compiles this at start-up on CPU, and users would need a compiler. It reads no other entry, and
# would take a second to work them out.
deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}

MOMENTS = ("exp_avg", "exp_avg_sq")


def settings(config: RunConfig, dtype: torch.dtype) -> dict[str, Any]:
    """DeepSpeed's config. The user's `learner.deepspeed` may tune it, but not change the update."""
    on_gpu = torch.cuda.is_available()
    zero: dict[str, Any] = {"stage": config.learner.zero_stage or 1}
    if config.learner.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": on_gpu}
    ours = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        # The number of packs differs from step to step.
        "managed_gradient_accumulation": False,
        "gradient_clipping": config.optimizer.max_grad_norm,
        "bf16": {"enabled": dtype == torch.bfloat16},
        "fp16": {"enabled": False},
        "data_types": {"grad_accum_dtype": "fp32"},
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
        "optimizer": None,
        "scheduler": None,
    }
    merged = _merge(ours, config.learner.deepspeed)
    # DeepSpeed's own bucket is 500 million values. On CPU, gathering gradients into one is only a further copy.
    tuning = {"reduce_bucket_size": 1 << (26 if on_gpu else 22)}
    if not on_gpu and zero == {"stage": 1}:
        tuning["contiguous_gradients"] = False
    merged["zero_optimization"] = tuning | merged["zero_optimization"]
    return {name: value for name, value in merged.items() if value is not None}


def _merge(ours: dict[str, Any], theirs: Mapping[str, Any], path: str = "learner.deepspeed") -> dict[str, Any]:
    merged = dict(ours)
    for name, value in theirs.items():
        if isinstance(ours.get(name), dict) and isinstance(value, dict):
            value = _merge(ours[name], value, f"{path}.{name}")
        elif name in ours and ours[name] != value:
            raise PacelineError(f"{path}.{name} cannot be set: Paceline derives it from its own settings")
        merged[name] = value
    return merged


@contextlib.contextmanager
def sharded_loading(deepspeed_config: dict[str, Any]) -> Iterator[None]:
    """Under ZeRO-3, a model loaded inside this is partitioned as it is read, and never whole on one GPU."""
    signal = HfDeepSpeedConfig(deepspeed_config)  # transformers holds it only weakly
    try:
        yield
    finally:
        unset_hf_deepspeed_config()
        del signal


def shape(parameter: Tensor) -> torch.Size:
    """Its whole shape, which ZeRO-3 hides."""
    return torch.Size(getattr(parameter, "ds_shape", parameter.shape))


def whole(parameters: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Each parameter's value, valid until the next is asked for. ZeRO-3 gathers one bucket at a time."""
    buckets: list[dict[str, Tensor]] = []
    size = BUCKET_BYTES
    for name, parameter in parameters.items():
        size += (nbytes := shape(parameter).numel() * parameter.itemsize)
        if size > BUCKET_BYTES:
            buckets.append({})
            size = nbytes
        buckets[-1][name] = parameter
    for bucket in buckets:
        with deepspeed.zero.GatheredParameters(list(bucket.values())):
            yield from ((name, parameter.data) for name, parameter in bucket.items())


def _put(parameter: Any, value: Tensor, moment: str | None = None) -> None:
    """Sets a parameter's master weight, or one of its moments, from the whole tensor."""
    if hasattr(parameter, "ds_tensor"):
        # ZeRO-3's setters for whole tensors fail when the ranks do not divide the size.
        size = parameter.ds_tensor.numel()
        value = value.flatten()[size * dist.get_rank() :][:size]
        parameter._z3_optimizer.set_local_hp_param(nn.functional.pad(value, (0, size - len(value))), parameter, moment)
    elif moment:
        fragments.safe_set_full_optimizer_state(parameter, value, moment)
    else:
        fragments.safe_set_full_fp32_param(parameter, value)


def _share_masters(zero: Any) -> None:
    """ZeRO 1 and 2 keep master weights even of an fp32 model. Its own can serve, which spares a copy."""
    masters = getattr(zero, "single_partition_of_fp32_groups", None)
    if masters and zero.dtype == torch.float32 and not zero.cpu_offload:
        for master, partitions in zip(masters, zero.parallel_partitioned_bit16_groups, strict=True):
            master.data = partitions[dist.get_rank()].data
        zero._link_all_hp_params()


class Zero:
    """AdamW on fp32 master weights, partitioned over the ranks."""

    def __init__(self, module: nn.Module, config: RunConfig, deepspeed_config: dict[str, Any]) -> None:
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        chosen = config.optimizer
        groups: list[dict[str, Any]] = [
            {"params": [each for each in trained if len(shape(each)) > 1], "weight_decay": chosen.weight_decay},
            {"params": [each for each in trained if len(shape(each)) <= 1], "weight_decay": 0.0},
        ]
        self._adam = torch.optim.AdamW(
            [group for group in groups if group["params"]], chosen.lr, chosen.betas, chosen.eps, fused=True
        )
        # Recurrent layers read their convolution's weight without calling it, so ZeRO-3 must gather them whole.
        if any(isinstance(each, nn.Conv1d) for each in module.modules()):
            deepspeed.utils.set_z3_leaf_modules(module, [GradientCheckpointingLayer])
        try:
            self.forward, *_ = deepspeed.initialize(model=module, optimizer=self._adam, config=deepspeed_config)
        except ValidationError as error:
            problem = error.errors()[0]
            raise PacelineError(f"learner.deepspeed: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
        _share_masters(self.forward.optimizer)
        # ZeRO 1 and 2 map Adam's moments to parameters after the first group's first step, and so would miss
        # the second group's unless they already existed.
        for flat in (each for group in self._adam.param_groups for each in group["params"]):
            self._adam.state[flat] = {"step": flat.new_zeros(())} | {name: torch.zeros_like(flat) for name in MOMENTS}
        self._engine = self.forward
        self._offloaded: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        self.updates = 0
        """How many steps Adam has taken."""

    def backward(self, loss: Tensor) -> None:
        """Adds to a gradient that is the sum over all packs and ranks. A loss that is not finite spoils it."""
        spoiler = torch.where(loss.isfinite(), 1.0, torch.nan)
        self._engine.backward(loss * spoiler * dist.get_world_size())  # DeepSpeed divides by the ranks

    def step(self, rate: float) -> float | None:
        """Returns the gradient's norm before clipping; None if it was not finite, and so nothing changed."""
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._engine.step()
        if not self._engine.was_step_applied():
            return None
        self.updates += 1
        return float(self._engine.get_global_grad_norm())

    def state(self, parameters: Mapping[str, nn.Parameter]) -> Iterator[tuple[str, Tensor]]:
        """The fp32 weights and Adam's moments, whole, and so the same for any number of ranks."""
        self.reload()
        for name, parameter in parameters.items():
            yield f"weight/{name}", fragments.safe_get_full_fp32_param(parameter)
            for moment in MOMENTS if self.updates else ():
                yield f"{moment}/{name}", fragments.safe_get_full_optimizer_state(parameter, moment)

    def restore(
        self,
        parameters: Mapping[str, nn.Parameter],
        read: Callable[[str, torch.Size], Tensor],
        updates: int,
        zero_loss: Callable[[], Tensor],
    ) -> None:
        """The inverse of `state`."""
        for name, parameter in parameters.items():
            _put(parameter, read(f"weight/{name}", shape(parameter)))
        # A step at rate 0 carries the master weights into the model, and has ZeRO map Adam's moments.
        self.backward(zero_loss())
        self.step(0.0)
        self.updates = updates
        for name, parameter in parameters.items():
            for moment in MOMENTS if updates else ():
                _put(parameter, read(f"{moment}/{name}", shape(parameter)), moment)
        for state in self._adam.state.values():
            state["step"].fill_(updates)

    def offload(self) -> None:
        """Moves the master weights and the moments to the host. Until `reload`, only the model may be used.

        DeepSpeed's own `offload_states` refuses torch's AdamW under ZeRO-3, and bf16 under ZeRO-1. Emptying each
        storage in place serves every stage, and keeps all of DeepSpeed's views of it valid.
        """
        masters = getattr(self._engine.optimizer, "fp32_partitioned_groups_flat", self._adam.state)
        moments = [state[moment] for state in self._adam.state.values() for moment in MOMENTS]
        # In fp32, the master weights may be the model's own.
        for tensor in (*moments, *masters) if self._engine.bfloat16_enabled() else moments:
            if size := (storage := tensor.untyped_storage()).nbytes():
                host = torch.empty(size, dtype=torch.uint8, pin_memory=tensor.is_cuda).untyped_storage()
                self._offloaded.append((storage, host.copy_(storage)))
                storage.resize_(0)

    def reload(self) -> None:
        while self._offloaded:
            storage, host = self._offloaded.pop()
            storage.resize_(host.nbytes())
            storage.copy_(host)

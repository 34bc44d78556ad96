"""Settings that say where and how the services run."""

from importlib.util import find_spec
from typing import Any, Literal

from pydantic import Field

from paceline.config.section import Section

DEFAULT_TOKEN_BUDGET = {"cpu": 1024, "cuda": 16384}


class LearnerConfig(Section):
    """The learner's processes and memory. `paceline train` chooses whatever is left `null`."""

    ranks: int | None = Field(None, ge=1)
    """Processes on each node, one for each GPU."""
    nodes: int = Field(1, ge=1)
    """Machines that the learner spans."""
    rendezvous: str | None = Field(None, pattern=r"^.+:\d+$")
    """With several nodes, the `host:port` at which the others reach the first."""
    zero_stage: int | None = Field(None, ge=1, le=3)
    """DeepSpeed's ZeRO stage."""
    offload_optimizer: bool | None = None
    """Keep the optimizer and the fp32 weights in host memory, and step there."""
    offload_while_sampling: bool | None = None
    """Move the optimizer off a shared GPU between updates. Needs `rollout.sleep`."""
    activation_checkpointing: bool | None = None
    """Recompute each layer in the backward pass instead of storing it."""
    token_budget: int | None = Field(None, ge=1)
    """The most tokens in one forward pass. It never changes the update. On CPU, 1,024 more than a prompt."""
    profile_step: int | None = Field(None, ge=1)
    """Write a profiler trace of this step's update to `logs/`."""
    deepspeed: dict[str, Any] = {}
    """Further DeepSpeed settings, merged over Paceline's."""


class RolloutConfig(Section):
    """The replicas that sample. `paceline train` chooses whatever is left `null`."""

    engine: Literal["vllm", "transformers"] | None = None
    """By default vLLM on a GPU, if it is installed, and otherwise transformers."""
    device: Literal["cuda", "cpu"] | None = None
    """`cpu` leaves every GPU to the learner."""
    replicas: int | None = Field(None, ge=1)
    """How many replicas `paceline train` starts."""
    tensor_parallel: int | None = Field(None, ge=1)
    """GPUs for each vLLM replica."""
    sleep: bool | None = None
    """vLLM gives up a shared GPU while the learner works. Needs `max_lag: 0`."""
    gpu_share: float | None = Field(None, gt=0, lt=1)
    """The part of its GPU's memory that vLLM takes."""
    max_episodes: int | None = Field(None, ge=1)
    """The most episodes that a replica works on at once: by default 1,024 on vLLM and 64 on transformers."""
    vllm: dict[str, Any] = {}
    """Further arguments for vLLM's engine."""

    def engine_for(self, on_gpu: bool) -> str:
        return self.engine or ("vllm" if on_gpu and (self.vllm_only() or find_spec("vllm")) else "transformers")

    def vllm_only(self) -> list[str]:
        """The settings in use that the transformers engine cannot honour."""
        used = {
            "tensor_parallel": (self.tensor_parallel or 1) > 1,
            "sleep": self.sleep,
            "gpu_share": self.gpu_share,
            "vllm": self.vllm,
        }
        return [name for name, value in used.items() if value]


class RedisConfig(Section):
    """The Redis server that carries slots and groups."""

    url: str | None = Field(None, pattern=r"^(rediss?|unix)://", exclude=True)
    """A server to use instead of a private one. It may hold a password, so it is never written to the run folder."""
    log_bytes: int = Field(1 << 30, ge=0)
    """The most that is kept of trained groups, which spare a restarted learner from sampling them again."""

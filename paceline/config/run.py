"""A whole run's settings, and the checks that span its sections."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from paceline.config.algorithm import AlgorithmConfig
from paceline.config.data import DataConfig
from paceline.config.records import RecordsConfig
from paceline.config.reward import RewardConfig
from paceline.config.section import Section, locate
from paceline.config.services import LearnerConfig, RedisConfig, RolloutConfig

Beta = Annotated[float, Field(ge=0, lt=1)]


class SamplingConfig(Section):
    """How answers are drawn. Nothing is taken from the model's `generation_config.json` but its end tokens."""

    max_tokens: int = Field(512, ge=1)
    """The longest answer. In a multi-turn episode, all the turns and tool results together."""
    temperature: float = Field(1.0, ge=0.01)
    """Divides the logits, in the sampler and the learner alike."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Keep the likeliest tokens that hold this much probability."""
    top_k: int = Field(0, ge=0)
    """Keep this many of the likeliest tokens; 0 keeps all."""
    stop: list[Annotated[str, Field(min_length=1)]] = []
    """An answer ends with the token that completes one of these strings."""


class TurnsConfig(Section):
    """How an episode goes when there are `reward.tools` or a `reward.environment`."""

    format: Literal["json", "tags"] | None = None
    """How calls are written. By default `json` where the chat template writes Hermes calls, and otherwise `tags`."""
    max_turns: int = Field(8, ge=1)
    """The most times that the model speaks."""
    max_tokens: int | None = Field(None, ge=1)
    """The longest turn. By default, whatever is left of `sampling.max_tokens`."""
    max_result_characters: int = Field(2000, ge=20, le=50_000)
    """A longer tool result loses its middle."""


class OptimizerConfig(Section):
    """AdamW and its schedule."""

    lr: float = Field(1e-6, ge=0)
    """The peak learning rate."""
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    """Decay rates of Adam's two moments."""
    eps: float = Field(1e-8, gt=0)
    """Added to Adam's denominator."""
    weight_decay: float = Field(0.0, ge=0)
    """Applied to matrices, never to biases or norms."""
    max_grad_norm: float = Field(1.0, ge=0)
    """Gradients are scaled down to this norm; 0 turns clipping off."""
    schedule: Literal["constant", "linear", "cosine", "cosine_with_restarts", "polynomial", "inverse_sqrt"] = "constant"
    """The rate's course after warm-up, as transformers defines it."""
    warmup_steps: int = Field(0, ge=0)
    """Steps over which the rate rises from 0."""


class LoraConfig(Section):
    """Train low-rank adapters instead of the weights."""

    rank: int = Field(16, ge=1)
    """The adapters' rank."""
    alpha: float = Field(32.0, gt=0)
    """Adapters are scaled by `alpha / rank`."""
    targets: list[str] | None = None
    """Names of the linear layers to adapt. By default, all but the head."""


class CheckpointConfig(Section):
    """When the run's state is saved. It is also saved at the end, and on Ctrl-C."""

    every: int = Field(50, ge=1)
    """Steps between checkpoints."""
    keep: int = Field(2, ge=1)
    """How many of the newest are kept."""
    keep_every: int | None = Field(None, ge=1)
    """Also keep every checkpoint whose step is a multiple of this."""
    export: bool = True
    """Put a Hugging Face folder, `model/`, in each checkpoint."""
    command: list[str] = []
    """A program and its arguments, run on each saved checkpoint with `{model}` and `{step}` filled in."""


class HubConfig(Section):
    """Upload the final model to the Hugging Face hub."""

    repo: str = Field(pattern=r"^[\w.-]+/[\w.-]+$")
    """As `owner/name`. It is created if need be."""
    private: bool = True
    """While this is true, an existing public repository is refused."""


class EvalConfig(Section):
    """Evaluation on `data.eval`, which always runs before the first step and after the last."""

    every: int | None = Field(None, ge=1)
    """Also evaluate every this many steps."""
    samples: int = Field(1, ge=1)
    """Answers drawn for each prompt."""


class RunConfig(Section):
    """One training run."""

    model: str = Field(min_length=1)
    """A hub name or a folder."""
    revision: str | None = None
    """The model's branch, tag or commit on the hub."""
    tokenizer: str | None = None
    """A hub name or folder, when the tokenizer is not the model's own."""
    chat_template: str | None = None
    """A Jinja file to use instead of the tokenizer's template."""
    trust_remote_code: bool = False
    """Run the Python files that come with the model or tokenizer, with all of your rights."""
    dtype: Literal["float32", "bfloat16"] | None = None
    """By default bfloat16, with fp32 master weights, on a GPU, and float32 on CPU."""
    output_dir: Path
    """The run folder. Training again with the same one resumes."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Fixes the order of prompts and each episode's random numbers."""
    steps: int = Field(100, ge=1)
    """How many steps to train."""
    prompts_per_step: int = Field(8, ge=1)
    """Groups in a step, whatever the number of ranks or replicas."""
    group_size: int = 8
    """Answers to each prompt; at least 2."""
    max_lag: int = Field(1, ge=0)
    """Steps that the sampler may trail by; 0 is on-policy."""
    data: DataConfig
    sampling: SamplingConfig = SamplingConfig()
    turns: TurnsConfig = TurnsConfig()
    reward: RewardConfig = RewardConfig()
    algorithm: AlgorithmConfig = AlgorithmConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    lora: LoraConfig | None = None
    checkpoint: CheckpointConfig = CheckpointConfig()
    hub: HubConfig | None = None
    eval: EvalConfig = EvalConfig()
    records: RecordsConfig = RecordsConfig()
    learner: LearnerConfig = LearnerConfig()
    rollout: RolloutConfig = RolloutConfig()
    redis: RedisConfig = RedisConfig()

    @field_validator("model", "tokenizer")
    @classmethod
    def _folder_or_hub_name(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None:
            return None
        if path := locate(name, info):
            return str(path)
        if name.startswith((".", "/", "~")) or name.count("/") > 1:
            raise ValueError(f"there is no folder {name}")
        return name

    @field_validator("chat_template")
    @classmethod
    def _file(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None:
            return None
        if (path := locate(name, info)) and path.is_file():
            return str(path)
        raise ValueError(f"there is no file {name}")

    @field_validator("output_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @field_validator("group_size")
    @classmethod
    def _comparable(cls, size: int) -> int:
        if size < 2:
            raise ValueError("must be at least 2, because an answer is judged against the others in its group")
        return size

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        algorithm, learner, rollout = self.algorithm, self.learner, self.rollout
        contradictions = {
            "algorithm.mini_batches cannot exceed prompts_per_step, as groups are kept whole": (
                algorithm.mini_batches > self.prompts_per_step
            ),
            "turns has no effect without reward.tools or reward.environment": (
                self.turns != TurnsConfig() and not self.reward.multi_turn
            ),
            "optimizer.warmup_steps must be fewer than steps": self.optimizer.warmup_steps >= self.steps,
            "checkpoint.command needs checkpoint.export": self.checkpoint.command and not self.checkpoint.export,
            "eval.every needs data.eval": self.eval.every and not self.data.eval,
            "rollout.sleep needs max_lag: 0, as a sleeping replica cannot sample ahead": (
                rollout.sleep and self.max_lag
            ),
            "learner.offload_while_sampling needs rollout.sleep": (
                learner.offload_while_sampling and not rollout.sleep
            ),
            "learner.offload_while_sampling has nothing to move when learner.offload_optimizer is on": (
                learner.offload_while_sampling and learner.offload_optimizer
            ),
            "learner.nodes above 1 needs learner.rendezvous": learner.nodes > 1 and not learner.rendezvous,
            "with lora the reference is the base model, so algorithm.reference cannot be set": (
                self.lora and algorithm.reference
            ),
            "with lora the reference is the base model, so algorithm.reference_refresh cannot be set": (
                self.lora and algorithm.reference_refresh
            ),
            "with lora the reference is the base model, so algorithm.reference_offload cannot be set": (
                self.lora and algorithm.reference_offload
            ),
        }
        for name in rollout.vllm_only():
            contradictions[f"rollout.{name} is for vLLM, but rollout.engine is transformers"] = (
                rollout.engine == "transformers"
            )
        if found := [message for message, holds in contradictions.items() if holds]:
            raise ValueError("; ".join(found))
        return self

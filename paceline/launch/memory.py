"""Estimates of GPU memory, from a model's shape alone. All sizes are in bytes."""

from dataclasses import dataclass

from paceline.config import RunConfig
from paceline.config.services import DEFAULT_TOKEN_BUDGET
from paceline.errors import PacelineError, first_line

GIB = 1 << 30
_CONTEXT = GIB
"""CUDA's own share of each process."""


@dataclass(frozen=True)
class Shape:
    parameters: int
    trained: int
    """All the parameters, or LoRA's."""
    layers: int
    hidden: int
    feed_forward: int
    """The width that one token passes through, summed over its experts."""
    cached: int
    """Keys and values a token, over all layers."""

    @classmethod
    def of(cls, config: RunConfig) -> "Shape":
        """Builds the model without its weights."""
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        try:
            whole = AutoConfig.from_pretrained(
                config.model, revision=config.revision, trust_remote_code=config.trust_remote_code
            )
            with torch.device("meta"):
                model = AutoModelForCausalLM.from_config(whole, trust_remote_code=config.trust_remote_code)
        except (OSError, ValueError) as error:
            raise PacelineError(f"cannot load the model {config.model}: {first_line(error)}") from None
        text = whole.get_text_config()
        layers, hidden, heads = text.num_hidden_layers, text.hidden_size, getattr(text, "num_attention_heads", 1)
        experts = getattr(text, "moe_intermediate_size", 0) * getattr(text, "num_experts_per_tok", 0)
        key = getattr(text, "num_key_value_heads", heads) * (getattr(text, "head_dim", None) or hidden // heads)
        parameters = model.num_parameters()
        edges = sum(sum(each.shape) for each in model.base_model.parameters() if each.ndim == 2)
        trained = config.lora.rank * edges if config.lora else parameters
        feed_forward = experts or getattr(text, "intermediate_size", None) or 4 * hidden
        return cls(parameters, trained, layers, hidden, feed_forward, 2 * layers * key)


@dataclass(frozen=True)
class LearnerMemory:
    """On each of the learner's GPUs."""

    weights: int
    """With any reference model, and CUDA's own."""
    optimizer: int
    """fp32 master weights, Adam's moments and the summed gradient."""
    working: int
    """What exists only during an update."""

    @property
    def peak(self) -> int:
        return self.weights + self.optimizer + self.working

    def between_updates(self, offloaded: bool | None) -> int:
        return self.weights + (self.optimizer // 4 if offloaded else self.optimizer)


def _width(config: RunConfig) -> int:
    return 4 if config.dtype == "float32" else 2


def longest_episode(config: RunConfig) -> int:
    return config.data.max_prompt_tokens + config.sampling.max_tokens


def learner_memory(config: RunConfig, shape: Shape) -> LearnerMemory:
    learner, algorithm, width = config.learner, config.algorithm, _width(config)
    ranks, stage = (learner.ranks or 1) * learner.nodes, learner.zero_stage or 1
    reference = width * shape.parameters if algorithm.kl_coef and not config.lora else 0
    weights = width * shape.parameters // (ranks if stage == 3 else 1)
    optimizer = 0 if learner.offload_optimizer else 16 * shape.trained // ranks
    gradients = (width + 4) * shape.trained if stage == 1 else min(GIB * 2, width * shape.trained)

    tokens = max(learner.token_budget or DEFAULT_TOKEN_BUDGET["cuda"], longest_episode(config))
    layer = width * tokens * (16 * shape.hidden + 4 * shape.feed_forward)
    kept = width * tokens * shape.hidden if learner.activation_checkpointing else layer
    # The head takes three chunks of logits, and its weight's gradient in fp32.
    working = gradients + kept * shape.layers + layer + 3 * GIB
    if algorithm.reference_offload:
        return LearnerMemory(_CONTEXT + weights, optimizer, max(working, reference + layer + GIB))
    return LearnerMemory(_CONTEXT + weights + reference, optimizer, working)


def sampler_memory(config: RunConfig, shape: Shape) -> int:
    """The least that is worth giving a replica on each of its GPUs: weights, and cache for a group at full length."""
    cache = shape.cached * (config.data.max_prompt_tokens + config.group_size * config.sampling.max_tokens)
    return _width(config) * (shape.parameters + cache) // (config.rollout.tensor_parallel or 1) + 2 * GIB


SAMPLER_ASLEEP = 2 * _CONTEXT

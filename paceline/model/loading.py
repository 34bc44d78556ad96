"""Loads a causal language model, or says why it cannot be."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from paceline.config import RunConfig
from paceline.errors import PacelineError, first_line


def dtype_for(config: RunConfig, device: torch.device) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, config.dtype or ("bfloat16" if device.type == "cuda" else "float32"))
    return dtype


def load_model(name: str, revision: str | None, dtype: torch.dtype, own_code: bool = False) -> PreTrainedModel:
    """The model on the host, with dropout off."""
    loaded: Any
    try:
        loaded = AutoModelForCausalLM.from_pretrained(
            name, revision=revision, dtype=dtype, trust_remote_code=own_code, output_loading_info=True
        )
    except Exception as error:  # each file format, and the hub, has exceptions of its own
        raise PacelineError(f"cannot load the model {name}: {first_line(error)}") from error
    model: PreTrainedModel = loaded[0]
    if missing := sorted(loaded[1]["missing_keys"]):
        raise PacelineError(f"the model {name} has no weights for {missing[0]} ({len(missing)} tensors are missing)")
    model.eval()
    return model


def saved_tensors(model: PreTrainedModel) -> dict[str, torch.Tensor]:
    """What the model's files hold: each parameter once, however it is tied, and buffers such as a router's bias."""
    saved = model.state_dict().keys()
    return dict(model.named_parameters()) | {name: each for name, each in model.named_buffers() if name in saved}

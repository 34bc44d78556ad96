"""LoRA through peft, and how its tensors are named outside the learner."""

import re
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from peft.helpers import rescale_adapter_scale
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from paceline.config import run
from paceline.errors import PacelineError
from paceline.weights import LEFT, RIGHT


class Adapters:
    """Freezes a model, and adds adapters to it in place."""

    def __init__(self, model: PreTrainedModel, config: run.LoraConfig, seed: int) -> None:
        head = model.get_output_embeddings()
        layers = {
            name: layer
            for name, layer in model.named_modules()
            if type(layer) in (nn.Linear, Conv1D) and layer is not head
        }
        known = {name.rpartition(".")[2] for name in layers}
        if unknown := set(config.targets or ()) - known:
            raise PacelineError(f"lora.targets: the model has no {min(unknown)}; it has {', '.join(sorted(known))}")
        # GPT-2's layers keep their weights transposed.
        self._transposed = any(isinstance(layer, Conv1D) for layer in layers.values())
        self.scale = config.alpha / config.rank
        torch.manual_seed(seed)
        self._peft = get_peft_model(
            model,
            LoraConfig(
                r=config.rank,
                lora_alpha=config.alpha,  # type: ignore[arg-type]
                target_modules=sorted(config.targets or known),
                fan_in_fan_out=self._transposed,
                task_type="CAUSAL_LM",
            ),
            autocast_adapter_dtype=False,
        ).eval()

    def off(self) -> AbstractContextManager[None]:
        """Inside it, the model is the base model. The same modules still run, as ZeRO-3 expects."""
        return rescale_adapter_scale(self._peft, 0.0)

    def outside(self, name: str, tensor: Tensor) -> tuple[str, Tensor]:
        """A parameter as replicas take it: see `Manifest.lora_scale`."""
        if match := re.fullmatch(r"(.*)\.lora_([AB])\.default\.weight", name):
            side = LEFT if (match[2] == "A") == self._transposed else RIGHT
            return f"{match[1]}.weight{side}", tensor.T if self._transposed else tensor
        return name.replace(".base_layer.", "."), tensor

    def save(self, folder: Path, tensors: dict[str, Tensor]) -> None:
        """Writes the adapters, given as replicas take them, as peft loads them."""
        state = {}
        for name in (name for name, parameter in self._peft.named_parameters() if parameter.requires_grad):
            theirs, _ = self.outside(name.removeprefix("base_model.model."), torch.empty(0, 0))
            state[name] = (tensors[theirs].T if self._transposed else tensors[theirs]).contiguous().clone()
        self._peft.save_pretrained(str(folder), state_dict=state, save_embedding_layers=False)

"""Writes the trained model as folders that transformers and peft load."""

from pathlib import Path

from torch.utils.dlpack import from_dlpack
from transformers import GenerationConfig

from paceline.chat import Chat
from paceline.run_folder import replacing
from paceline.weights import Weights
from paceline_learner.trainer import Trainer


def export(trainer: Trainer, chat: Chat, weights: Weights, folder: Path) -> None:
    """Writes `model/` and, with LoRA, `adapter/` too. Every value comes from `weights`, so training may go on."""
    if trainer.adapters:
        with replacing(folder / "adapter") as draft:
            trainer.adapters.save(draft, weights.trained.views())
    model = trainer.model
    # transformers refuses to save many published generation configs, so this one is written past its check.
    generation, model.generation_config = model.generation_config, GenerationConfig()
    try:
        with replacing(folder / "model") as draft:
            # Through DLPack each has a storage of its own, with no copy; transformers would take them for tied.
            model.save_pretrained(draft, state_dict={name: from_dlpack(tensor) for name, tensor in weights.tensors()})
            # Training taught the model to end on these tokens.
            generation.eos_token_id = sorted(chat.stop_ids)
            generation.to_json_file(draft / "generation_config.json")
            chat.tokenizer.save_pretrained(draft)
    finally:
        model.generation_config = generation

"""TRL's side of `against_trl.py`: trains the same config with `GRPOTrainer`, and writes the same columns."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import workload_rewards
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

run, sampler, micro_batch = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2], int(sys.argv[3])
SAMPLERS: dict[str, dict[str, Any]] = {
    "generate": {},
    "batching": {
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {"max_memory_percent": 0.1},
    },
    # Without the correction, TRL makes no extra pass for the old policy.
    "vllm": {"use_vllm": True, "vllm_max_model_length": 1280, "vllm_importance_sampling_correction": False},
}
if sampler == "vllm":
    os.environ.update(VLLM_CPU_KVCACHE_SPACE="1", VLLM_CPU_OMP_THREADS_BIND="nobind", VLLM_HOST_IP="127.0.0.1")
    import vllm

    # TRL has no setting for these: the learner's precision, and what vLLM's CPU build needs to run at all.
    vllm.LLM = partial(vllm.LLM, dtype="float32", enforce_eager=True, block_size=32)


class Record(TrainerCallback):
    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.last = time.monotonic()

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "reward" in logs:
            began, self.last = self.last, time.monotonic()
            tokens = logs["completions/mean_length"] * run["prompts_per_step"] * run["group_size"]
            with Path(run["output_dir"], "metrics.jsonl").open("a") as file:
                row = {"reward/mean": logs["reward"], "tokens/generated": tokens, "time/step_s": self.last - began}
                print(json.dumps(row), file=file)


arguments = GRPOConfig(
    output_dir=run["output_dir"],
    seed=run["seed"],
    max_steps=run["steps"],
    num_generations=run["group_size"],
    per_device_train_batch_size=micro_batch,
    gradient_accumulation_steps=run["prompts_per_step"] * run["group_size"] // micro_batch,
    max_completion_length=run["sampling"]["max_tokens"],
    loss_type="dr_grpo",
    scale_rewards="none",
    beta=0.0,
    learning_rate=run["optimizer"]["lr"],
    lr_scheduler_type="constant",
    model_init_kwargs={"dtype": "float32"},
    use_cpu=True,
    bf16=False,
    gradient_checkpointing=False,
    logging_steps=1,
    save_strategy="no",
    report_to=[],
    **SAMPLERS[sampler],
)
rows = Dataset.from_list([json.loads(line) for line in Path(run["data"]["train"]).read_text().splitlines()])
reward = getattr(workload_rewards, run["reward"]["functions"][0].rpartition(":")[2])
trainer = GRPOTrainer(run["model"], reward, arguments, rows, callbacks=[Record()])
if sampler == "vllm":
    generation, sync = trainer.vllm_generation, trainer.vllm_generation.sync_weights

    def sync_head_too() -> None:
        """On CPU, vLLM keeps a repacked copy of a tied head, and TRL would sample from the first one throughout."""
        sync()
        generation.llm.apply_model(
            lambda model: model.lm_head.quant_method.process_weights_after_loading(model.lm_head)
        )

    generation.sync_weights = sync_head_too
trainer.train()

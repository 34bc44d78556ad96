"""What the benchmarks train on, and how one run of a trainer is measured."""

import contextlib
import json
import os
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).resolve().parent
GSM8K = HERE.parents[1] / "shared" / "data" / "gsm8k" / "train.jsonl"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Workload:
    steps: int
    prompts_per_step: int
    max_tokens: int
    shots: int | None
    """Worked GSM8K examples before each GSM8K question; None for sums."""

    def rows(self, gsm8k: Path) -> list[dict[str, Any]]:
        if self.shots is None:
            pairs = [(f"What is {a} + {b}?", a + b) for a in range(1, 21) for b in range(1, 21)]
        else:
            problems = [json.loads(line) for line in gsm8k.read_text().splitlines()]
            short = sorted(problems[1000:], key=lambda each: len(each["question"] + each["answer"]))[: self.shots]
            examples = "".join(f"Question: {each['question']}\nAnswer: {each['answer']}\n\n" for each in short)
            # No more than the run trains on, so that both trainers see the same questions.
            asked = problems[: self.steps * self.prompts_per_step]
            pairs = [
                (f"{examples}Question: {each['question']}\nAnswer:" if examples else each["question"], 0)
                for each in asked
            ]
        return [{"prompt": [{"role": "user", "content": text}], "answer": answer} for text, answer in pairs]

    def write(self, folder: Path, seed: int = 0, gsm8k: Path = GSM8K) -> Path:
        """On-policy Dr. GRPO with no KL term, and default performance settings."""
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in self.rows(gsm8k)))
        reward = "last_number" if self.shots is None else "alternate"
        run = {
            "model": MODEL,
            "output_dir": str(folder / "run"),
            "seed": seed,
            "steps": self.steps,
            "prompts_per_step": self.prompts_per_step,
            "group_size": 8,
            "max_lag": 0,
            "data": {"train": str(folder / "rows.jsonl")},
            "sampling": {"max_tokens": self.max_tokens},
            "reward": {"functions": [f"{HERE}/workload_rewards.py:{reward}"]},
            "optimizer": {"lr": 1e-5 if self.shots is None else 1e-6},
        }
        (folder / "config.yaml").write_text(json.dumps(run))
        return folder / "config.yaml"


WORKLOADS = {"sums": Workload(30, 4, 24, None), "gsm8k": Workload(2, 2, 128, 0), "fewshot": Workload(2, 2, 32, 8)}


def measure(command: list[str], folder: Path, environment: dict[str, str]) -> dict[str, float]:
    """Memory is the proportional set size, summed over processes, so a page that two of them share counts once."""
    began, peak, first_step, metrics = time.monotonic(), 0, 0.0, folder / "run" / "metrics.jsonl"
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with (folder / "output.log").open("w") as log:
        process = psutil.Popen(command, stdout=log, stderr=log, env=os.environ | quiet | environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                everything = (process, *process.children(recursive=True))
                peak = max(peak, sum(each.memory_full_info().pss for each in everything))
            if not first_step and metrics.exists() and metrics.stat().st_size:
                first_step = time.monotonic() - began
            time.sleep(1)
    if process.returncode:
        raise RuntimeError(f"status {process.returncode}: {(folder / 'output.log').read_text()[-600:]}")
    rows = [json.loads(line) for line in metrics.read_text().splitlines()]
    training = sum(row["time/step_s"] for row in rows)
    return {
        "training s": training,
        "other s": time.monotonic() - began - training,
        "step 1 done s": first_step,
        "last step s": rows[-1]["time/step_s"],
        "tokens/s": sum(row["tokens/generated"] for row in rows) / training,
        "late reward": statistics.mean(row["reward/mean"] for row in rows[-10:]),
        "peak GB": peak / 1e9,
    }


def show(label: str, result: dict[str, float]) -> None:
    print(f"{label:<34}" + "  ".join(f"{key} {value:6.2f}" for key, value in result.items()), flush=True)

"""Times the other commands, on a usual input and on one ten times as large: `python -m benchmarks.interfaces`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workloads import GSM8K, HERE, WORKLOADS
from paceline.run_folder import read_rows
from tests import tiny


def seconds(*arguments: object) -> float:
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "paceline", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.monotonic() - began


def write(path: Path, rows: list[dict]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def check(folder: Path, scale: int) -> str:
    rows = [row | {"question": f"{copy}. {row['question']}"} for copy in range(scale) for row in read_rows(GSM8K)]
    settings = [f"data.train={write(folder / 'train.jsonl', rows)}", "reward.functions=[]", "reward.verifier=math"]
    config = WORKLOADS["sums"].write(folder)
    first, again = (seconds("check", config, *settings) for _ in range(2))
    return f"{len(rows):,} rows: {first:.1f} s, then {again:.1f} s"


def score(folder: Path, scale: int) -> str:
    solved = [(copy, row["answer"]) for copy in range(scale) for row in read_rows(GSM8K)]
    rows = [{"response": f"{copy}. {text}", "ground_truth": text.rpartition("#### ")[2]} for copy, text in solved]
    return f"{len(rows):,} rows: {seconds('score', write(folder / 'rows.jsonl', rows), '--verifier', 'math'):.1f} s"


def evaluate(folder: Path, scale: int) -> str:
    config = WORKLOADS["sums"].write(folder)
    questions = (f"What is {n % 97} + {n // 7}?" for n in range(100 * scale))
    rows = [{"prompt": [{"role": "user", "content": question}], "answer": 0} for question in questions]
    took = seconds("eval", config, f"data.eval={write(folder / 'eval.jsonl', rows)}", "--output", folder / "out")
    return f"{len(rows):,} prompts: {took:.1f} s"


def turns(folder: Path, scale: int) -> str:
    settings = ["steps=1", f"prompts_per_step={4 * scale}", "data.eval=[]", f"output_dir={folder}/run"]
    seconds("train", HERE.parent / "examples/lookup.yaml", *settings)
    [row] = read_rows(folder / "run/metrics.jsonl")
    return f"{4 * scale} groups: {row['time/wait_s']:.1f} s to sample, {row['time/update_s']:.1f} s to update"


def checkpoint(folder: Path, scale: int) -> str:
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 4 * scale, "initializer_range": 0.02}
    model = tiny.model(**sizes)
    model.save_pretrained(folder / "model")
    tiny.tokenizer().save_pretrained(folder / "model")
    config, settings = (
        WORKLOADS["sums"].write(folder),
        [f"model={folder}/model", "sampling.max_tokens=2", "checkpoint.every=2"],
    )
    seconds("train", config, *settings, "steps=3")
    stall = read_rows(folder / "run/metrics.jsonl")[-1]["time/checkpoint_s"]
    whole = seconds("train", config, *settings, "steps=4")
    return f"{model.num_parameters() / 1e6:.0f}M: a save stalls {stall:.2f} s; resume, step and save {whole:.1f} s"


if __name__ == "__main__":
    for interface in (check, score, evaluate, turns, checkpoint):
        for scale in (1, 10) if interface.__name__ in (sys.argv[1:] or [interface.__name__]) else ():
            with tempfile.TemporaryDirectory() as scratch:
                print(f"{interface.__name__:<11}{interface(Path(scratch), scale)}", flush=True)

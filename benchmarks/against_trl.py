"""Times `paceline train` beside TRL's `GRPOTrainer`, in turns, on the same cores.

Both get the same model, precision, data, reward function, batch and algorithm. A TRL configuration is
`SAMPLER:MICRO_BATCH:ALLOCATOR`: `generate`, `batching` or `vllm`; a number of answers; and `plain`, `huge` (pages)
or `kept`, as Paceline's is.
"""

import argparse
import dataclasses
import statistics
import sys
import tempfile
from pathlib import Path

from workloads import GSM8K, HERE, WORKLOADS, measure, show

from paceline.cli.serve import TUNABLES

FASTEST_TRL = {"sums": "vllm:8:kept", "gsm8k": "generate:4:kept", "fewshot": "vllm:2:kept"}
ALLOCATORS = {"plain": {}, "huge": {"THP_MEM_ALLOC_ENABLE": "1"}, "kept": {"GLIBC_TUNABLES": TUNABLES}}


def run(name: str, contender: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    workload = dataclasses.replace(WORKLOADS[name], steps=options.steps or WORKLOADS[name].steps)
    with tempfile.TemporaryDirectory() as folder:
        config = str(workload.write(Path(folder), seed, options.gsm8k))
        if contender == "paceline":
            return measure([sys.executable, "-m", "paceline", "train", config], Path(folder), {})
        sampler, micro_batch, allocator = contender.split(":")
        python = str(options.vllm_python) if sampler == "vllm" else sys.executable
        command = [python, str(HERE / "trl_side.py"), config, sampler, micro_batch]
        return measure(command, Path(folder), ALLOCATORS[allocator])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="instead of each workload's own number")
    parser.add_argument("--contenders", nargs="+", help="`paceline` or TRL configurations; by default the fastest")
    parser.add_argument("--gsm8k", type=Path, default=GSM8K, help="GSM8K's train.jsonl")
    parser.add_argument("--vllm-python", type=Path, default=HERE.parent / ".venv-vllm/bin/python", help="with TRL")
    options = parser.parse_args()
    for name in options.workloads:
        results: dict[str, list[dict[str, float]]] = {}
        for seed in options.seeds:
            for contender in options.contenders or ("paceline", FASTEST_TRL[name]):
                try:
                    result = run(name, contender, seed, options)
                except RuntimeError as error:
                    print(f"{name}, {contender} failed with {error}", flush=True)
                else:
                    results.setdefault(contender, []).append(result)
                    show(f"{name}, {contender}, {seed}", result)
        medians = {
            contender: {key: statistics.median(each[key] for each in runs) for key in runs[0]}
            for contender, runs in results.items()
        }
        for contender, median in medians.items() if len(options.seeds) > 1 else ():
            show(f"{name}, {contender}, median", median)
        if (ours := medians.pop("paceline", None)) and medians:
            theirs = max(medians.values(), key=lambda median: median["tokens/s"])
            print(
                f"{name}: {theirs['training s'] / ours['training s']:.1f} times as fast by time, "
                f"{ours['tokens/s'] / theirs['tokens/s']:.1f} by answer tokens, "
                f"in {ours['peak GB'] / theirs['peak GB']:.2f} of the memory"
            )


if __name__ == "__main__":
    main()

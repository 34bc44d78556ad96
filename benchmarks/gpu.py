"""Checks and times the learner's step and the push on one card: `python -m benchmarks.gpu`.

The model has Qwen3-0.6B's shape and random weights, so nothing is downloaded. `--tiny` tries the script on any machine.
"""

import argparse
import math
import random
import statistics
import tempfile
import time

import torch

from benchmarks import push
from paceline.proto.reward_pb2 import Score
from paceline.proto.trajectory_pb2 import Episode, Group, Sampling, Slot, Turn
from tests import tiny
from tests.learner import harness, plain

QWEN3_06B = {
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "initializer_range": 0.02,
}
EPISODES, STEPS, TARGET = 8, 4, 24_000


def unshared(context: int, vocabulary: int) -> list[Group]:
    """Episodes that fill the context, and have only their first token in common."""
    turn = Turn(logprobs=[-math.log(vocabulary)] * (context - 1), versions=[0] * (context - 1))
    episodes = [
        Episode(
            token_ids=[n, *random.choices(range(vocabulary), k=context - 2)], turns=[turn], score=Score(reward=n % 2)
        )
        for n in range(EPISODES)
    ]
    return [Group(slot=Slot(prompt_ids=[1], size=EPISODES, sampling=Sampling(max_tokens=context)), episodes=episodes)]


def check(folder: str, model: torch.nn.Module) -> None:
    """The bf16 gradient over a prefix tree, against the plain one in fp32."""
    run = harness.config(model=folder, dtype="bfloat16")
    groups = plain.groups(model)
    gradient, _ = plain.train(model, model, groups, run, plain.loss)
    metrics = (trainer := harness.trainer(run)).update(groups, 1)
    error = harness.error(harness.state(trainer, "exp_avg"), gradient)
    print(f"gradient: {error:.3f} from the plain one, relative to its size")
    assert error < 0.1 and trainer.policy.shares_prefixes and not metrics["optimizer/skipped"]


def time_steps(folder: str, context: int, vocabulary: int) -> None:
    learner = {"zero_stage": 2, "activation_checkpointing": False, "token_budget": context}
    trainer = harness.trainer(tiny.config(model=folder, dtype="bfloat16", learner=learner))
    speeds = []
    for step in range(1, STEPS + 1):
        groups, began = unshared(context, vocabulary), time.perf_counter()
        trainer.update(groups, step)  # its metrics are read back, so the card has finished
        speeds.append(EPISODES * (context - 1) / (time.perf_counter() - began))
    print(f"learner: {statistics.median(speeds[1:]):,.0f} trained tokens a second at a context of {context:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    small, device = parser.parse_args().tiny, harness.ranks().device
    if device.type != "cuda" and not small:
        parser.error("there is no CUDA card")
    model = tiny.model("qwen3", **{} if small else QWEN3_06B)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        time_steps(folder, 256 if small else 16384, model.config.vocab_size)
        if not small:
            card, peak = torch.cuda.get_device_name(), torch.cuda.max_memory_allocated() / 2**30
            print(f"  on {card}, in {peak:.0f} GiB; the target on an H100 is {TARGET:,}")
        check(folder, model)
    torch.cuda.empty_cache()
    push.compare(2 * model.num_parameters(), device)


if __name__ == "__main__":
    main()

"""A simulation of large runs: `python -m benchmarks.scale`.

Engines and the update are stand-ins that only wait. All between them is real: the learner's scheduling and records,
Redis, the replicas, pushes of a token's worth of weights, and grading over gRPC. The replicas share one process.
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

from paceline.config import RunConfig, load
from paceline.launch.processes import Processes
from paceline.launch.redis_server import start_redis
from paceline.launch.reward import start_reward
from paceline.logs import log
from paceline.run_folder import RunFolder
from paceline.service import Listen
from paceline.streams import URL_VARIABLE
from paceline.weights import Buffer, Weights
from paceline_learner.job import Job
from paceline_learner.lead import Lead
from paceline_learner.session import open_session
from paceline_rollout import server
from paceline_rollout.engines import Completion
from tests import tiny

GROUP, GROUPS_AT_ONCE = 8, 8
UPDATE = dict.fromkeys(
    ("policy/entropy", "sampler/gap", "optimizer/grad_norm", "optimizer/skipped", "tokens/computed"), 0
)


class PacedEngine:
    """Draws `speed` tokens a second for each episode. Lengths are log-normal with this `spread`, or all alike.

    Like vLLM, it takes more requests than it can run, and queues them.
    """

    max_episodes, outputs, version = 2 * GROUP * GROUPS_AT_ONCE, 0, 0

    def __init__(self, length: int, spread: float, speed: float) -> None:
        self._length, self._spread, self._speed = length, spread, speed
        self._running = asyncio.Semaphore(GROUPS_AT_ONCE)
        self._ids = [random.randrange(64, 90) for _ in range(16 * length)]

    async def sample(self, prompt, seeds, sampling):
        drawn = (self._length * random.Random(seed).lognormvariate(0, self._spread) for seed in seeds)
        lengths = [max(1, min(round(length), sampling.max_tokens)) for length in drawn]
        async with self._running:
            version = self.version
            await asyncio.sleep(max(lengths) / self._speed)
        self.outputs += 1
        return [Completion(self._ids[:length], [-1.0] * length, [version] * length) for length in lengths]

    async def load(self, staged):
        self.version = staged.manifest.version

    def close(self):
        pass


async def replicas(config_file: str, reward: str, count: str, engine: str) -> None:
    server.start_engine = lambda *_: PacedEngine(*json.loads(engine))
    config = load(RunConfig, Path(config_file))
    await asyncio.gather(*(server.serve(config, Listen(), [reward]) for _ in range(int(count))))


async def learner(config: RunConfig, reward: str, update_seconds: float) -> float:
    """Returns the tokens a second of the whole run: a window within it would count work that was done before it."""
    weights, tokens = Weights(Buffer.of({"weight": torch.ones(1024)})), 0
    job = Job(config=config, listen=Listen(), reward_addresses=[reward])
    async with open_session(job, torch.device("cpu")) as session:
        lead = Lead(config, session)
        await session.coordinator.replicas_started()
        began = time.monotonic()
        for step in range(1, config.steps + 1):
            await lead.publish(step - 1, weights)
            batch = await lead.collect(step)
            assert len(batch.groups) == config.prompts_per_step, lead.ending
            await asyncio.sleep(update_seconds)
            lead.record(step, UPDATE)
            tokens += sum(len(episode.token_ids) for group in batch.groups for episode in group.episodes)
        return tokens / (time.monotonic() - began)


def simulate(count: int, steps: int, lag: int, engine: list[float], update_seconds: float = 0) -> float:
    with tempfile.TemporaryDirectory() as scratch, Processes(folder := Path(scratch)) as processes:
        url = start_redis(processes, folder)
        settings = {"steps": steps, "prompts_per_step": count * GROUPS_AT_ONCE, "group_size": GROUP}
        settings |= {"max_lag": lag, "sampling": {"max_tokens": 16 * engine[0]}, "data": tiny.settings()["data"]}
        settings |= {"model": tiny.save(folder / "model", max_position_embeddings=1 << 17).as_posix()}
        settings |= {"reward": {"verifier": "exact"}, "rollout": {"replicas": count}, "redis": {"url": url}}
        config = tiny.config(**settings, output_dir=f"{scratch}/run")
        (run := RunFolder(config.output_dir)).adopt(config)
        reward = start_reward(processes, run.config)
        command = [sys.executable, "-m", "benchmarks.scale", str(run.config), reward, str(count), json.dumps(engine)]
        processes.start("replicas", command, {URL_VARIABLE: url, "OMP_NUM_THREADS": "1"})
        return asyncio.run(learner(config, reward, update_seconds))


def main() -> None:
    log.setLevel("ERROR")  # every answer is wrong, which the learner would point out
    print(f"stream, engines that take no time: {simulate(8, 20, 2, [2000, 0, 1e9]):,.0f} tokens a second", flush=True)
    seconds = GROUP * GROUPS_AT_ONCE * 24 / simulate(1, 200, 0, [24, 0, 1e9])
    print(f"on-policy, 64 short answers a step: {seconds * 1000:.1f} ms for Redis, gRPC and scoring", flush=True)
    for count in (1, 4, 16, 32):
        speed = simulate(count, 10, 1, [1000, 0, 300])
        ideal = count * GROUP * GROUPS_AT_ONCE * 300
        print(f"{count:2} replicas: {speed:9,.0f} tokens a second, {speed / ideal:.1%} of the engines'", flush=True)
    speeds = []
    for lag in (0, 1, 2, 4):
        speeds.append(simulate(4, 25, lag, [200, 0.8, 5000], update_seconds=0.15))
        print(f"long tails, max_lag {lag}: {speeds[-1] / speeds[0]:.2f} times as fast as on-policy", flush=True)


if __name__ == "__main__":
    asyncio.run(replicas(*sys.argv[1:])) if sys.argv[1:] else main()

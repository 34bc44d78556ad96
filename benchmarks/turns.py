"""Times episodes that each wait a second for a tool, through the real turn loop and reward service.

A stand-in for the engine answers at once, so sampling takes no time.
"""

import asyncio
import statistics
import time

from paceline.chat import Chat
from paceline.proto.trajectory_pb2 import Sampling, Slot
from paceline.reward_client import RewardClient
from paceline_rollout.engines import Completion
from paceline_rollout.episodes import run_group
from tests import tiny
from tests.reward.serving import served, task

GROUP, ROUNDS = 8, 5
TOOLS = {
    "tests/rollout/worlds.py:wait": "<tool>wait 1</tool>",
    "python": "<tool>python import time; time.sleep(1)</tool>",
}


class Caller:
    def __init__(self, chat, call):
        self._chat, self._call = chat, call

    async def sample(self, prompt, seeds, sampling):
        [ids] = self._chat.tokenize([("1" if "<result>" in self._chat.show(prompt) else self._call) + "<|im_end|>"])
        return [Completion(ids, [0.0] * len(ids), [0] * len(ids))]


async def seconds(client, config, engine, chat, sizes):
    slots = [Slot(size=size, task=task("1", prompt="Go."), sampling=Sampling(max_tokens=200)) for size in sizes]
    began = time.monotonic()
    groups = await asyncio.gather(*(run_group(slot, engine, chat, client, config) for slot in slots))
    assert all(each.score.reward == 1 and not each.turns[0].results[0].failed for group in groups for each in group)
    return time.monotonic() - began


async def compare(tool, call):
    config = tiny.config(reward={"tools": [tool]})
    chat = Chat(config)
    with served(tools=[tool]) as service:
        async with RewardClient([service.address]) as client:
            for sizes in ([1], [GROUP] * 8):
                times = [await seconds(client, config, Caller(chat, call), chat, sizes) for _ in range(ROUNDS)]
                print(f"{tool}: {sum(sizes)} at once take {statistics.median(times):.2f} s", flush=True)


if __name__ == "__main__":
    for entry in TOOLS.items():
        asyncio.run(compare(*entry))

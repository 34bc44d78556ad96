"""What multi-turn episodes must be on every engine, up to the learner's own log-probs."""

import asyncio

import pytest
import torch

from paceline.proto.trajectory_pb2 import Group, Sampling, Slot
from paceline.reward_client import RewardClient
from paceline_learner.advantages import samples
from paceline_learner.packing import Pack
from paceline_rollout.episodes import run_group
from tests import tiny
from tests.learner import harness
from tests.reward.serving import served, task
from tests.rollout import calling_model
from tests.rollout.pushing import pushed_engine
from tests.rollout.test_contract import ENGINES, settings

ERROR = "Error: bad arguments: step: Input should be a valid integer, unable to parse string as an integer"


def conversation(episode, chat):
    """The episode as messages, with the results worked out here."""
    usage = "You can call these tools:\n<tool>groups_seen</tool> Reads and changes the module's state.\n"
    usage += "<tool>increment STEP</tool> Counts up.\n  step (integer) By how much."
    messages, count = [{"role": "system", "content": usage}, {"role": "user", "content": "Go. Start at 0."}], 0
    for turn in episode.turns:
        said = chat.decode(episode.token_ids[turn.start : turn.start + len(turn.logprobs)])
        results = [ERROR if call[0] == "x" else (count := count + 1) for call in said.split("increment ")[1:]]
        reply = "\n".join(f"<result>{result}</result>" for result in results)
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": reply}]
    return messages[:-1]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_learner_trains_on_the_sampled_tokens_of_the_templates_own_rendering(engine, run, tmp_path):
    first, second = (calling_model.save(tmp_path / str(seed), seed) for seed in range(2))
    reward = calling_model.REWARD
    changes = {"model": str(tmp_path / "0"), "sampling": {"max_tokens": 1500, "temperature": 0.8}, "reward": reward}
    config = settings(engine, **changes, turns={"max_turns": 3, "max_tokens": 6})
    slot = Slot(size=16, task=task(prompt="Go."), sampling=Sampling(**config.sampling.model_dump()))

    async def scene(address):
        async with pushed_engine(config) as pushed, RewardClient([address]) as client:
            await pushed.push(first)
            steady = await run_group(slot, pushed.engine, pushed.chat, client, config)
            pushes = []

            class PushedBetweenTurns:
                async def sample(self, prompt, seeds, sampling):
                    if len(prompt) > len(steady[0].prompt_ids):
                        pushes[:] = pushes or [asyncio.create_task(pushed.push(second))]
                        await pushes[0]
                    return await pushed.engine.sample(prompt, seeds, sampling)

            return pushed.chat, steady, await run_group(slot, PushedBetweenTurns(), pushed.chat, client, config)

    with served(**reward) as service:
        chat, episodes, straddling = run(scene(service.address))
    assert {len(each.turns) for each in episodes} == {1, 2, 3}

    for episode in episodes:
        rendered = chat.tokenizer.apply_chat_template(conversation(episode, chat), return_dict=False)
        ended = episode.token_ids[-1] == tiny.END
        assert [*episode.prompt_ids, *episode.token_ids] == rendered[: -1 if ended else -2]

    trainer = harness.trainer(harness.config(**changes))
    chosen = samples([Group(slot=slot, episodes=episodes)], config.algorithm.model_copy(update={"kl_coef": 1}))
    pack = Pack.of(chosen, trainer.policy.shares_prefixes, harness.ranks().device)
    with torch.no_grad():
        assert (trainer.zero.forward(pack)[0] - pack.sampler_logprobs).abs().max() < 1e-3
    # The template and the tool write many other tokens, and the model only these.
    assert {chat.show([token]) for token in pack.targets.tolist()} == {
        calling_model.GOOD,
        calling_model.BAD,
        "a",
        "<|im_end|>",
    }
    assert len(pack.targets) == sum(len(turn.logprobs) for each in episodes for turn in each.turns)

    later = [(each, turn) for each in straddling for turn in each.turns[1:]]
    assert later and any(each.turns[0].versions[-1] == 0 for each, _ in later)
    for episode, turn in later:
        with torch.no_grad():
            exact = tiny.logprobs(second, [*episode.prompt_ids, *episode.token_ids], 0.8)
        start = len(episode.prompt_ids) + turn.start - 1
        assert set(turn.versions) == {1}
        assert [*turn.logprobs] == pytest.approx(exact[start : start + len(turn.logprobs)].tolist(), abs=1e-3)

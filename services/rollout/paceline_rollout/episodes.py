"""Fills one slot: samples its group, and has it scored."""

from paceline.chat import Chat
from paceline.config import RunConfig
from paceline.proto.reward_pb2 import Answer, ScoreRequest
from paceline.proto.trajectory_pb2 import Episode, Slot, Turn
from paceline.reward_client import RewardClient
from paceline.seeds import derive
from paceline_rollout.engines import Engine
from paceline_rollout.turns import play_group


async def run_group(slot: Slot, engine: Engine, chat: Chat, reward: RewardClient, config: RunConfig) -> list[Episode]:
    """The sampled ids go to the learner as they are. Text is decoded only for the verifier and for people."""
    if config.reward.multi_turn:
        return await play_group(slot, engine, chat, reward, config)
    seeds = [derive(slot.seed, member) for member in range(slot.size)]
    completions = await engine.sample(slot.prompt_ids, seeds, slot.sampling)
    answers = [
        Answer(text=chat.decode(each.token_ids), token_ids=each.token_ids, cut_off=each.cut_off) for each in completions
    ]
    scores = await reward.score(
        ScoreRequest(
            task=slot.task,
            answers=answers,
            in_reasoning=chat.opens_reasoning(slot.prompt_ids),
            max_tokens=slot.sampling.max_tokens,
            step=slot.step,
            steps=config.steps,
        )
    )
    return [
        Episode(
            token_ids=completion.token_ids,
            turns=[Turn(start=0, logprobs=completion.logprobs, versions=completion.versions)],
            cut_off=completion.cut_off,
            text=answer.text,
            score=score,
        )
        for completion, answer, score in zip(completions, answers, scores, strict=True)
    ]

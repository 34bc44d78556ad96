"""The turn loop: sample, have the calls run, append their results, and go on.

Ids are only ever appended. Whatever breaks outside the model starts the episode again, or its whole group if their
stream is lost; an episode that runs out of attempts comes back with no turn and no reward.
"""

import asyncio
import functools
import json
from collections.abc import Awaitable
from typing import Any

from paceline.chat import Chat, Messages
from paceline.config import RunConfig
from paceline.dialect import Dialect, room_after, with_observation
from paceline.errors import PacelineError
from paceline.logs import log
from paceline.proto.reward_pb2 import Answer, Call, Move, Reply, Result, Score, ScoreRequest
from paceline.proto.trajectory_pb2 import Episode, Sampling, Slot
from paceline.reward_client import ATTEMPTS, Crashed, Interrupted, Play, RewardClient
from paceline.seeds import derive
from paceline_rollout.engines import Completion, Engine

_TOGETHER_SECONDS = 0.1
"""How long a group's episodes wait for each other's `reset`, as those that start together share their prefill."""


class _EngineFailed(Exception):
    """Carries the engine's error past the handling of the reward service's, since it must end the replica."""


async def play_group(slot: Slot, engine: Engine, chat: Chat, reward: RewardClient, config: RunConfig) -> list[Episode]:
    limit = config.turns.max_result_characters
    opening = Move.Open(task=slot.task, size=slot.size, seed=slot.seed, max_result_characters=limit)
    for attempt in range(ATTEMPTS):
        try:
            async with reward.play(opening) as play:
                return await _Group(slot, engine, chat, config, play, attempt).run()
        except _EngineFailed as error:
            raise error.args[0] from None
        except PacelineError as error:
            failure = str(error)
            if not isinstance(error, Interrupted):
                break
            log.info("a group of step %d was interrupted: %s", slot.step, failure)
            await asyncio.sleep(0.1 * attempt)
    return [Episode(score=Score(failure=failure))] * slot.size


class _Group:
    """One attempt at a slot, on one stream."""

    def __init__(self, slot: Slot, engine: Engine, chat: Chat, config: RunConfig, play: Play, attempt: int) -> None:
        self._slot, self._engine, self._chat, self._config = slot, engine, chat, config
        self._play, self._attempt = play, attempt
        self._dialect = Dialect(chat, config.turns.format, play.tools)
        self._prompt = functools.cache(functools.partial(self._dialect.prompt, slot.task))

    async def run(self) -> list[Episode]:
        slot = self._slot
        try:
            async with asyncio.TaskGroup() as tasks:
                resets = [tasks.create_task(self._reset(member)) for member in range(slot.size)]
                await asyncio.wait(resets, timeout=_TOGETHER_SECONDS)
                members = [tasks.create_task(self._member(*each)) for each in enumerate(resets)]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        episodes = [member.result()[0] for member in members]
        if answers := [answer for member in members if (answer := member.result()[1])]:
            request = ScoreRequest(task=slot.task, answers=answers, step=slot.step, steps=self._config.steps)
            request.max_tokens = slot.sampling.max_tokens
            for answer, score in zip(answers, await self._play.score(request), strict=True):
                episodes[answer.member].score.CopyFrom(score)
        return episodes

    async def _reset(self, member: int) -> Reply:
        try:
            return await self._play.move(Move(member=member, reset=True))
        except Crashed as error:
            return Reply(crash=str(error))

    async def _member(self, member: int, first_reset: Awaitable[Reply]) -> tuple[Episode, Answer | None]:
        for attempt in range(self._attempt, ATTEMPTS):
            reset = await (first_reset if attempt == self._attempt else self._reset(member))
            if not (failure := reset.crash):
                try:
                    return await self._episode(member, reset.observation, derive(self._slot.seed, member, attempt))
                except Crashed as error:
                    failure = str(error)
            log.info("an environment of step %d broke: %s", self._slot.step, failure)
        return Episode(score=Score(failure=failure)), None

    async def _episode(self, member: int, observation: str, seed: int) -> tuple[Episode, Answer]:
        chat, dialect, limits, slot = self._chat, self._dialect, self._config.turns, self._slot
        prompt = lead_in = self._prompt(observation)
        room = room_after(prompt, slot.sampling.max_tokens, self._config, chat)
        episode = Episode(prompt_ids=prompt, prompt_text=chat.show(prompt))
        ids, messages = episode.token_ids, Messages()
        while True:
            budget = min(room - len(ids), limits.max_tokens or room)
            drawn = await self._sample([*prompt, *ids], derive(seed, len(episode.turns)), budget)
            turn = episode.turns.add(start=len(ids), logprobs=drawn.logprobs, versions=drawn.versions)
            ids.extend(drawn.token_ids)
            turn.text, episode.cut_off = chat.show(drawn.token_ids), drawn.cut_off
            words, calls = dialect.read(drawn.token_ids)
            episode.text = "<think>" * chat.opens_reasoning(lead_in) + words
            if drawn.cut_off or not calls:
                messages.append({"role": "assistant", "content": words})
                break
            reply = await self._play.move(Move(member=member, turn=Move.Calls(calls=calls)))
            messages += _messages(words, calls, reply)
            lead_in = dialect.reply([result.text for result in reply.results], ids[-1])
            turn.reply, turn.reward = chat.show(lead_in), reply.reward
            turn.results.extend(Result(tool=r.tool, failed=r.failed, seconds=r.seconds) for r in reply.results)
            if reply.done or len(episode.turns) == limits.max_turns or len(ids) + len(lead_in) >= room:
                episode.cut_off = not reply.done
                break
            ids.extend(lead_in)
        await self._play.move(Move(member=member, finish=True))
        answer = Answer(text=episode.text, token_ids=ids, cut_off=episode.cut_off, member=member)
        answer.prompt_json = json.dumps(with_observation(slot.task, observation))
        answer.messages_json = json.dumps(messages)
        return episode, answer

    async def _sample(self, context: list[int], seed: int, max_tokens: int) -> Completion:
        sampling = Sampling()
        sampling.CopyFrom(self._slot.sampling)
        sampling.MergeFrom(Sampling(max_tokens=max_tokens, stop=self._dialect.stop))
        try:
            return (await self._engine.sample(context, [seed], sampling))[0]
        except PacelineError as error:
            raise _EngineFailed(error) from error


def _messages(words: str, calls: list[Call], reply: Reply) -> Messages:
    """A turn and its results, as TRL gives them to reward functions."""
    made: list[dict[str, Any]] = [
        {"type": "function", "function": {"name": call.name, "arguments": json.loads(call.arguments_json or "{}")}}
        for call in calls
    ]
    results = zip(calls, reply.results, strict=False)
    return [
        {"role": "assistant", "content": words, "tool_calls": made},
        *({"role": "tool", "name": call.name, "content": result.text} for call, result in results),
    ]

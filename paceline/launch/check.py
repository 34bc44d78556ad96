"""Tries a run's data and reward as training would, and describes what it finds. The run folder is never touched."""

import asyncio
import json
import logging
import sys
from collections.abc import Iterator

import numpy as np

from paceline.chat import Chat
from paceline.config import RunConfig
from paceline.data import Data, Prompts
from paceline.dialect import Dialect, room_after
from paceline.errors import PacelineError
from paceline.launch.memory import Shape
from paceline.launch.placement import describe, place, visible_gpus
from paceline.launch.reward import with_reward
from paceline.logs import log
from paceline.preflight import gradable_data
from paceline.proto.reward_pb2 import Answer, Move, Score, ScoreRequest
from paceline.reward_client import RewardClient
from paceline.run_folder import RunFolder
from paceline.terminal import printable
from paceline.user_code import shortened

_TRIAL_ANSWER, _TRIAL_ROWS = "I do not know.", 4
_SHOWN_CHARACTERS = 2000


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {printable(record.getMessage())}", file=sys.stderr)


def report(config: RunConfig) -> Iterator[str]:
    """The lines to show, which hold users' text as it is. Raises at the first thing that would stop training."""
    log.addHandler(warnings := _Warnings(logging.WARNING))
    try:
        config.records.require_trackers()
        RunFolder(config.output_dir).refuse_another_run(config)
        chat = Chat(config)
        data, score, shown = asyncio.run(with_reward(config.reward, lambda address: _try(config, chat, address)))
        yield from _sizes(config, data)
        yield from _example(data.train, score, shown)
        shape = Shape.of(config)
        yield from describe(place(config, visible_gpus(), shape), shape)
        yield "\nready to train"
    finally:
        log.removeHandler(warnings)


async def _try(config: RunConfig, chat: Chat, address: str) -> tuple[Data, Score, list[str]]:
    """Also grades a few made-up groups, since a function that imports may still fail when it is called."""
    data = await gradable_data(config, chat, [address])
    rows = np.unique(np.linspace(0, len(data.train) - 1, _TRIAL_ROWS, dtype=int)).tolist()
    answers = [Answer(text=_TRIAL_ANSWER, token_ids=chat.tokenize([_TRIAL_ANSWER])[0])] * 2
    limit, tasks = config.sampling.max_tokens, [data.train[row].task for row in rows]
    trials = [ScoreRequest(task=task, answers=answers, max_tokens=limit, step=1, steps=config.steps) for task in tasks]
    async with RewardClient([address]) as client:
        if config.reward.multi_turn:
            played = await asyncio.gather(*(_play(config, chat, client, trial) for trial in trials))
            groups, shown = [scores for scores, _ in played], played[0][1]
        else:
            groups, shown = await client.score_many(trials), [*_quoted(chat.show(data.train[0].token_ids))]
    failures = [
        f"{data.train.origin(row)}: the trial answer {_TRIAL_ANSWER!r} could not be graded: {score.failure}"
        for row, (score, _) in zip(rows, groups, strict=True)
        if score.failure
    ]
    if len(failures) == len(rows):
        raise PacelineError(failures[0])
    for failure in failures:
        log.warning(failure)
    return data, groups[0][0], shown


async def _play(
    config: RunConfig, chat: Chat, client: RewardClient, trial: ScoreRequest
) -> tuple[list[Score], list[str]]:
    """A trial group that calls nothing, and its prompt. No tool is run, as a call may have effects."""
    try:
        async with client.play(Move.Open(task=trial.task, size=len(trial.answers))) as play:
            dialect = Dialect(chat, config.turns.format, play.tools)
            for member, answer in enumerate(trial.answers):
                answer.member = member
                prompt = dialect.prompt(trial.task, (await play.move(Move(member=member, reset=True))).observation)
                room_after(prompt, trial.max_tokens, config, chat)
                await play.move(Move(member=member, finish=True))
            reply = chat.show(dialect.reply(["RESULT"], chat.tokenize(["a"])[0][-1]))
            return await play.score(trial), [
                *_quoted(chat.show(prompt), 4 * _SHOWN_CHARACTERS),
                f"that is {len(prompt):,} tokens with the tools. A call, in the {dialect.form} format, is followed by:",
                *_quoted(reply),
            ]
    except PacelineError as error:
        return [Score(failure=str(error))] * len(trial.answers), []


def _sizes(config: RunConfig, data: Data) -> Iterator[str]:
    sets = {"train": data.train} | {f"eval ({name})": prompts for name, prompts in data.evals.items()}
    width = max(map(len, sets))
    for name, prompts in sets.items():
        shortest, median, longest = np.percentile(prompts.lengths, [0, 50, 100])
        yield (
            f"{name:<{width}}  {len(prompts):,} prompts of {shortest:,.0f} to {longest:,.0f} tokens "
            f"(median {median:,.0f}); {len(prompts.left_out):,} left out as too long"
        )
    epochs = config.steps * config.prompts_per_step / len(data.train)
    yield f"{config.steps:,} steps of {config.prompts_per_step:,} prompts make {round(epochs, 3):g} epochs"


def _example(prompts: Prompts, score: Score, shown: list[str]) -> Iterator[str]:
    prompt = prompts[0]
    yield f"\n{prompts.origin(0)}, as the model sees it:"
    yield from shown
    truth = json.loads(prompt.task.ground_truth_json or "null")
    written = "none" if truth is None else json.dumps(truth, ensure_ascii=False)
    yield f"ground truth: {shortened(written, _SHOWN_CHARACTERS)}"
    if prompt.task.source:
        yield f"data source: {prompt.task.source}"
    parts = ", ".join(f"{name} {value:g}" for name, value in sorted(score.parts.items()))
    yield f"the answer {_TRIAL_ANSWER!r} " + (
        "has no reward\n" if score.failure else f"earns {score.reward:g} ({parts})\n"
    )


def _quoted(text: str, limit: int = _SHOWN_CHARACTERS) -> Iterator[str]:
    return (f"  | {line}" for line in shortened(text, limit).split("\n"))

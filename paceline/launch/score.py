"""Grades a file of responses on a reward service of its own."""

import asyncio
import itertools
import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from paceline.config.data import Source
from paceline.config.reward import RewardServiceConfig
from paceline.data.columns import PROMPT_COLUMNS, Columns
from paceline.data.files import read_rows
from paceline.data.layouts import Layout
from paceline.errors import PacelineError
from paceline.launch.reward import with_reward
from paceline.proto.reward_pb2 import Answer, ScoreRequest, Task
from paceline.reward_client import MAX_ANSWER_CHARACTERS, RewardClient

_ROWS_PER_CALL, _CALLS_AT_ONCE = 32, 8


class _Row(NamedTuple):
    number: int
    task: Task
    response: str


async def score_file(file: Path, settings: RewardServiceConfig) -> None:
    """Prints each row's score, in order. Raises at the end if any is missing."""
    if settings.reward.environment:
        raise PacelineError("a file of responses cannot be graded by reward.environment; use `paceline eval`")
    await with_reward(settings.reward, lambda address: _score_file(file, address))


async def _score_file(file: Path, address: str) -> None:
    async with RewardClient([address]) as client:
        await _score_rows(client, file, list(_read(file)))


def _read(file: Path) -> Iterator[_Row]:
    layout = Layout(Source.model_construct())
    for number, row in read_rows(file, expected=["response"]):
        columns = Columns(row)
        try:
            if not (name := columns.spelling("response")):
                raise PacelineError(f"it has no `response`; its columns are {', '.join(row):.300}")
            if isinstance(response := row[name], list | dict):
                raise PacelineError(f"`{name}` must be text, not {response!r:.60}")
            text = "" if response is None else str(response).encode(errors="replace").decode()
            if len(text) > MAX_ANSWER_CHARACTERS:
                raise PacelineError(f"`{name}` is over the limit of {MAX_ANSWER_CHARACTERS:,} characters")
            # A row is read as it is for training, except that it needs no prompt.
            stand_in = {} if any(columns[column] for column in PROMPT_COLUMNS) else {"prompt": "none"}
            task = layout.task({key: value for key, value in row.items() if key != name}, stand_in)
            if stand_in:
                task.prompt_json = '""'
        except PacelineError as error:
            raise PacelineError(f"{file}, row {number}: {error}") from None
        yield _Row(number, task, text)


async def _score_rows(client: RewardClient, file: Path, rows: list[_Row]) -> None:
    if not rows:
        raise PacelineError(f"{file} has no rows")
    await client.check((row.task for row in rows), lambda index: f"{file}, row {rows[index].number}")
    failures = []
    requests = (asyncio.create_task(client.score_many(groups)) for groups in _calls(rows))
    numbers = (row.number for row in rows)
    waiting = deque(itertools.islice(requests, _CALLS_AT_ONCE))
    while waiting:
        scores = itertools.chain(*await waiting.popleft())
        waiting.extend(itertools.islice(requests, 1))
        for score, number in zip(scores, numbers, strict=False):
            line = {"row": number, "reward": score.reward, "parts": dict(sorted(score.parts.items()))}
            if not score.HasField("reward"):
                line |= {"reward": None, "failure": score.failure}
                failures.append(f"row {number}: {score.failure}")
            print(json.dumps(line))
    if failures:
        raise PacelineError(f"{len(failures):,} of {len(rows):,} rows could not be graded; {file}, {failures[0]}")


def _calls(rows: list[_Row]) -> Iterator[list[ScoreRequest]]:
    """Neighbouring rows with the same task make a group, as they would in training."""
    for start in range(0, len(rows), _ROWS_PER_CALL):
        groups = itertools.groupby(rows[start : start + _ROWS_PER_CALL], lambda row: row.task)
        yield [ScoreRequest(task=task, answers=[Answer(text=row.response) for row in same]) for task, same in groups]

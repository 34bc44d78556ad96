"""What a reward function's worker does: imports the user's file, and calls it as TRL or verl would."""

import asyncio
import functools
import inspect
import json
import math
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from paceline.errors import PacelineError
from paceline.user_code import load_function, located

Grade = dict[str, Any]

_TRL = {"prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra"}
_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")
# One loop for the worker's life, as async clients and semaphores stay tied to the first that they meet.
run: Callable[[Any], Any] = asyncio.Runner().run


def columns_needed(name: str) -> list[str]:
    """Imports a `path.py:function`, and says which columns every row must have for it."""
    function = _Function.load(name)
    if function.from_trl:
        return sorted(function.required - _TRL - {"data_source", "ground_truth"})
    if unknown := function.required - set(function.verl_names):
        raise PacelineError(f"{name} wants `{min(unknown)}`, but verl's functions get {', '.join(_VERL)}")
    return []


def takes_environments(name: str) -> bool:
    function = _Function.load(name)
    return function.from_trl and function.takes("environments")


def grade(name: str, task: dict[str, str], answers: list[dict[str, Any]], state: Any) -> list[Grade]:
    function = _Function.load(name)

    def row(answer: dict[str, Any]) -> dict[str, Any]:
        """A copy for each answer, since functions may change what they are given."""
        known = {"data_source": task["source"], "ground_truth": json.loads(task["ground_truth"] or "null")}
        columns: dict[str, Any] = json.loads(task["columns"] or "{}")
        if not function.from_trl:
            return known | {"extra_info": columns.get("extra_info") or {}, "solution_str": answer["text"]}
        prompt, completion = json.loads(answer["prompt"] or task["prompt"] or '""'), answer["text"]
        if isinstance(prompt, list):
            completion = json.loads(answer["messages"] or "null") or [{"role": "assistant", "content": completion}]
        live = {"environments": answer["environment"]} if "environment" in answer else {}
        return known | columns | live | {"prompts": prompt, "completions": completion, "completion_ids": answer["ids"]}

    rows = list(map(row, answers))
    if function.verl_names == _VERL:
        return _each(function, rows)
    try:
        return _batch(function, rows, state)
    except Exception as error:
        return [function.failure(error)] * len(rows)


class Keywords:
    """A user's function, called with those of the arguments on offer that it takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._open = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self.names = {each.name for each in named}
        self.required = {each.name for each in named if each.default is each.empty}

    def takes(self, name: str) -> bool:
        return self._open or name in self.names

    def __call__(self, arguments: Mapping[str, Any]) -> Any:
        return self._function(**{name: value for name, value in arguments.items() if self.takes(name)})


class _Function(Keywords):
    def __init__(self, path: Path, function: Callable[..., Any], name: str) -> None:
        super().__init__(function)
        self._path = path
        self.verl_names: tuple[str, ...] = ()
        if "solution_strs" in self.names:  # verl's batch form
            self.verl_names = tuple(f"{each}s" for each in _VERL)
        elif "solution_str" in self.names or (name == "compute_score" and not self.names & _TRL):
            self.verl_names = _VERL
        self.from_trl = not self.verl_names

    @staticmethod
    @functools.cache
    def load(name: str) -> "_Function":
        file, _, attribute = name.rpartition(":")
        return _Function(Path(file), load_function(name), attribute)

    def failure(self, error: Exception) -> Grade:
        traceback.print_exception(error)
        return {"failure": located(self._path, error)}


def _each(function: _Function, rows: list[dict[str, Any]]) -> list[Grade]:
    results: list[Any] = []
    for row in rows:
        try:
            results.append(function(row))
        except Exception as error:
            results.append(error)
    grades = []
    for result in _resolved(results):
        try:
            grades.append(function.failure(result) if isinstance(result, Exception) else _grade(result, {}))
        except PacelineError as error:
            grades.append(function.failure(error))
    return grades


def _batch(function: _Function, rows: list[dict[str, Any]], state: Any) -> list[Grade]:
    columns: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0]}
    logged: dict[str, list[Any]] = {}
    if function.from_trl:
        columns |= {
            "trainer_state": SimpleNamespace(**state),
            "log_extra": logged.__setitem__,
            "log_metric": lambda name, value: logged.update({name: [value] * len(rows)}),
        }
    else:
        columns = {f"{name}s": values for name, values in columns.items()}
    (results,) = _resolved([function(columns)])
    if isinstance(results, Exception):
        raise results
    if (
        isinstance(results, str | dict)
        or not hasattr(results, "__iter__")
        or len(results := list(results)) != len(rows)
    ):
        raise PacelineError(f"it must return one reward for each of the {len(rows)} completions, not {results!r:.80}")
    extras = ({name: values[i] for name, values in logged.items() if i < len(values)} for i in range(len(rows)))
    return list(map(_grade, results, extras))


def _resolved(results: list[Any]) -> list[Any]:
    """Awaits those that are awaitable, all at once. A plain function runs outside any loop, so may start its own."""

    async def gather(waiting: list[Any]) -> list[Any]:
        return await asyncio.gather(*waiting, return_exceptions=True)

    waiting = list(filter(inspect.isawaitable, results))
    done = iter(run(gather(waiting)) if waiting else ())
    return [next(done) if inspect.isawaitable(result) else result for result in results]


def _grade(result: Any, extras: dict[str, Any]) -> Grade:
    if isinstance(result, dict) and "score" in result:
        extras = extras | result
        result = extras.pop("score")
    value = as_number(result)
    if result is not None and (value is None or math.isinf(value)):
        raise PacelineError(f"a reward must be a finite number, None or a dict with `score`, not {result!r:.80}")
    details = {
        str(name): n for name, extra in extras.items() if (n := as_number(extra)) is not None and math.isfinite(n)
    }
    # As in TRL, NaN means what None does.
    return {"value": None if value is None or math.isnan(value) else value, "details": details}


def as_number(value: Any) -> float | None:
    try:
        return None if isinstance(value, str) else float(value)
    except (TypeError, ValueError, RuntimeError):
        return None

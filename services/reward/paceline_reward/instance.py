"""One episode's tools and environment, in its group's process. The protocol is TRL's, and a little more."""

import functools
import inspect
import json
import math
import time
from collections.abc import Callable
from typing import Any

from paceline.config.reward import RewardConfig, function_name
from paceline.errors import PacelineError
from paceline.user_code import load_function, shortened
from paceline_reward import calling
from paceline_reward.built_in_tools import Python, calculator
from paceline_reward.tools import Signature

_NO_TOOLS = ("reset", "get_reward", "get_turn_reward")
# A run keeps to its files as they were when it first read them.
load = functools.cache(load_function)
_signatures: dict[tuple[type, str], Signature] = {}


class Instance:
    """A tool's exception is the model's to read, unless it is a `PacelineError`. Any other is a crash."""

    def __init__(self, config: RewardConfig) -> None:
        self._python = Python(config.sandbox)
        built_in = {"python": self._python.__call__, "calculator": calculator}
        self._listed = [(function_name(name), built_in.get(name) or load(name)) for name in config.tools]
        self._tools: dict[str, Callable[..., Any]] = {}
        self.environment: Any = None

    def build(self, factory: str | None) -> None:
        methods = []
        if factory:
            self.environment = load(factory)()
            # From the class, as looking through the instance would run its properties.
            names = [name for name, _ in inspect.getmembers(type(self.environment), inspect.isfunction)]
            if "reset" not in names:
                raise PacelineError(f"the environment {function_name(factory)} needs a `reset` method")
            methods = [(n, getattr(self.environment, n)) for n in names if n not in _NO_TOOLS and n[0] != "_"]
        for name, function in self._listed + methods:
            if name in self._tools:
                raise PacelineError(f"two tools are called {name}; rename one")
            self._tools[name] = function

    def describe(self, factory: str | None) -> dict[str, Any]:
        """What the service must know before any episode: the schemas, `reset`'s needs, and whether it pays."""
        self.build(factory)
        if self._python.__call__ in self._tools.values():
            self._python("1")
        return {
            "tools": [self._signature(name).schema for name in self._tools],
            "needs": sorted(calling.Keywords(self.environment.reset).required) if factory else [],
            "pays": hasattr(self.environment, "get_reward"),
        }

    def reset(self, factory: str | None, row: dict[str, Any], seed: int) -> str:
        self.build(factory)
        if not factory:
            return ""
        reset = calling.Keywords(self.environment.reset)
        observation = _awaited(reset({"group_seed": seed} | row if "group_seed" in reset.names else row))
        if not isinstance(observation, str | list | None):
            raise PacelineError(f"`reset` must return text or None, not {observation!r:.80}")
        return "" if observation is None else _text(observation)

    def call(self, name: str, arguments: str, limit: int) -> dict[str, Any]:
        began, failed = time.monotonic(), False
        try:
            text = _text(_awaited(self._tools[name](**self._signature(name).check(json.loads(arguments)))))
        except PacelineError:
            raise
        except Exception as error:
            text, failed = _text(f"Error: {str(error) or type(error).__name__}"), True
        return {
            "text": shortened(text, limit),
            "failed": failed,
            "seconds": time.monotonic() - began,
            "done": self._done,
        }

    def reward(self, method: str) -> float | None:
        value = _awaited(getattr(self.environment, method, lambda: None)())
        number = calling.as_number(value)
        if value is not None and (number is None or not math.isfinite(number)):
            raise PacelineError(f"`{method}` must return a finite number or None, not {value!r:.80}")
        return number

    def finish(self) -> float | None:
        self._python.console.close()
        return self.reward("get_reward")

    def close(self) -> None:
        self._python.console.close()
        _awaited(getattr(self.environment, "_close", lambda: None)())

    @property
    def _done(self) -> bool:
        return bool(getattr(self.environment, "episode_done", False))

    def _signature(self, name: str) -> Signature:
        if (key := (type(self.environment), name)) not in _signatures:
            _signatures[key] = Signature(name, self._tools[name])
        return _signatures[key]


def _awaited(result: Any) -> Any:
    return calling.run(result) if inspect.iscoroutine(result) else result


def _text(value: Any) -> str:
    """TRL's lists of content blocks give their text."""
    if isinstance(value, list) and value and all(isinstance(b, dict) and b.get("type") == "text" for b in value):
        value = "".join(block["text"] for block in value)
    return str(value).encode(errors="replace").decode()

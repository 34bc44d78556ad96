"""The worker that imports users' tools and environments once, and the process that it forks for each group.

A group's process gives each episode a thread, so that they wait side by side, and keeps its main thread for the
reward functions. When its socket closes, for whatever reason, it closes its environments and kills all that it started.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import json
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from paceline.config.reward import BUILT_IN_TOOLS, RewardConfig
from paceline.errors import summary
from paceline.user_code import located
from paceline_reward import calling
from paceline_reward.instance import Instance, load
from paceline_reward.tools import Signature

CLOSING_SECONDS = 5
_forked: set[int] = set()


def fork(settings: str, hosted: list[str], address: str) -> int:
    """Starts a group's process, connected to the service at `address`, and returns its id."""
    config, files = _prepare(settings, *hosted)
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(address)
        if not (pid := os.fork()):
            try:
                os.setpgid(0, 0)
                _Host(config, files, link).serve()
            finally:
                os.killpg(os.getpid(), signal.SIGKILL)
    _forked.add(pid)
    return pid


def end(pid: int) -> int:
    """Kills whatever is left of it, and returns its exit status. Until now its id could not pass to another."""
    if pid not in _forked:
        return -signal.SIGKILL
    _forked.remove(pid)
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@functools.cache
def _prepare(settings: str, *hosted: str) -> tuple[RewardConfig, list[Path]]:
    """Does here all that each fork would otherwise do again."""
    config = RewardConfig.model_validate_json(settings)
    names = [name for name in (*config.tools, *config.environments.values()) if name and name not in BUILT_IN_TOOLS]
    for name in names:
        load(name)
    for name in hosted:
        calling.takes_environments(name)
    Signature("end", end)  # pydantic imports much on first use
    return config, [Path(name.rpartition(":")[0]) for name in names]


class _Host:
    def __init__(self, config: RewardConfig, files: list[Path], link: socket.socket) -> None:
        self._config, self._files, self._link = config, files, link
        self._sending = threading.Lock()
        self._members: dict[int, tuple[Instance, ThreadPoolExecutor, Future[None]]] = {}
        self._closing: list[Future[None]] = []
        # Every coroutine runs on one loop, as in TRL, since async clients stay tied to the first that they meet.
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        calling.run = lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()
        # Otherwise every group would draw the same numbers. `random` sees to this itself.
        for name in ("numpy.random", "torch"):
            if module := sys.modules.get(name):
                module.seed()

    def serve(self) -> None:
        with contextlib.suppress(ConnectionError):
            for line in self._link.makefile("rb"):
                number, method, arguments = json.loads(line)
                if method == "grade":
                    self._answer(number, self._grade, arguments)
                else:
                    self._pass_on(number, method, *arguments)
        for member in list(self._members):
            self._release(member)
        concurrent.futures.wait(self._closing, CLOSING_SECONDS)

    def _pass_on(self, number: int, method: str, member: int, *arguments: Any) -> None:
        if method in ("reset", "describe"):
            self._release(member)
            instance, thread = Instance(self._config), ThreadPoolExecutor(1)
        else:
            instance, thread, _ = self._members[member]
        work = thread.submit(self._answer, number, getattr(instance, method), arguments)
        self._members[member] = instance, thread, work

    def _release(self, member: int) -> None:
        if member in self._members:
            instance, thread, work = self._members.pop(member)
            # Its own thread may be stuck in a call.
            stuck = concurrent.futures.wait([work], 0.05).not_done
            closing = (ThreadPoolExecutor(1) if stuck else thread).submit(self._answer, None, instance.close, ())
            self._closing.append(closing)

    def _grade(self, name: str, task: dict[str, str], answers: list[dict[str, Any]], state: Any) -> Any:
        live = [answer | {"environment": self._members[answer["member"]][0].environment} for answer in answers]
        return calling.grade(name, task, live, state)

    def _answer(self, number: int | None, function: Callable[..., Any], arguments: Any) -> None:
        try:
            reply = {"value": function(*arguments)}
        except BaseException as error:
            traceback.print_exc()
            frames = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
            file = next((file for file in self._files if str(file) in frames), None)
            reply = {"error": (located(file, error) if file else summary(error)).encode(errors="replace").decode()}
        with self._sending, contextlib.suppress(OSError):
            self._link.sendall(json.dumps([number, reply]).encode() + b"\n")

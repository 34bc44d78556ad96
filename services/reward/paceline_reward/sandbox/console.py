"""A confined interpreter that keeps its variables from one call to the next. Consoles share a fork server."""

import contextlib
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from paceline_reward.sandbox import SandboxError, roles
from paceline_reward.sandbox.host import Sandbox, ending_of

# A fork server dies with the thread that started it, so one that lasts does that.
_starter = ThreadPoolExecutor(1)
_shared: list[Sandbox] = []


def _sandbox(settings: dict[str, Any]) -> Sandbox:
    if not _shared or _shared[0].children.server.poll() is not None:
        _shared[:] = [Sandbox(**settings)]
    return _shared[0]


class Console:
    """Its process starts with the first call."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._process: tuple[Sandbox, int, socket.socket] | None = None

    def run(self, source: str) -> tuple[bool, str]:
        """Whether the code ran without an exception, and its output."""
        if len(message := source.encode(errors="replace") + b"\n") > roles.MESSAGE_BYTES:
            return False, f"the code is longer than {roles.MESSAGE_BYTES:,} bytes"
        with self._lock:
            if not self._process:
                sandbox = _starter.submit(_sandbox, self._settings).result()
                self._process = sandbox, *sandbox.start("console")
            sandbox, pid, link = self._process
            os.kill(pid, signal.SIGCONT)
            with ending_of(pid) as ending:
                event: int | None = ending
                # The code can reach its end of the link, and may have closed it or left it full.
                with contextlib.suppress(ConnectionError, BlockingIOError):
                    link.send(message, socket.MSG_DONTWAIT)
                    event, _ = sandbox.children.watch([pid], [link.fileno(), ending], sandbox.time_limit)
                    if reply := link.recv(roles.MESSAGE_BYTES, socket.MSG_DONTWAIT):
                        # Threads that it left running get no time between calls.
                        os.kill(pid, signal.SIGSTOP)
                        return reply.startswith(roles.PASSED), reply[len(roles.PASSED) :].decode(errors="replace")
                ended = event is not None and sandbox.children.watch([pid], [ending], 1)[0] == ending
            self._end(by_itself=ended)
        cause = "the interpreter ended" if ended else f"it ran for more than {sandbox.time_limit:g} seconds"
        return False, f"{cause}, and all variables are lost"

    def close(self) -> None:
        # If the fork server has died, so has this.
        with self._lock, contextlib.suppress(SandboxError, OSError):
            self._end(by_itself=False)

    def _end(self, by_itself: bool) -> None:
        if self._process:
            (sandbox, pid, link), self._process = self._process, None
            with link:
                sandbox.end(pid, by_itself)

"""Confined processes as the trusted side sees them: started, held to their time and threads, and ended."""

import contextlib
import errno
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from io import FileIO
from pathlib import Path
from typing import Any

from paceline_reward.sandbox import SandboxError, landlock, seccomp

MAX_THREADS = 64
_TICK = 0.05
# A thread can end, or be interrupted, while it is being looked at.
_GONE = (FileNotFoundError, ProcessLookupError, InterruptedError)
_START = "import sys; sys.path.append(sys.argv.pop()); from paceline_reward.sandbox.forkserver import main; main()"
# A fixed hash seed makes the order of sets, and so the verdict, repeatable.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}


class Children:
    """A fork server's children. Any error ends the server, and them with it."""

    def __init__(self, memory_mb: int, packages: Sequence[Path]) -> None:
        rules = landlock.ruleset(packages)
        self._clone_requests: list[FileIO] = []
        self._asking, self._answering = threading.Lock(), threading.Lock()
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.server = subprocess.Popen(
                [sys.executable, "-SPB", "-Xutf8", "-c", _START, str(Path(__file__).parents[2])],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=_ENVIRONMENT | {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            )
        search_path = list(dict.fromkeys(str(package.parent) for package in packages))
        with os.fdopen(rules, "rb", 0):
            _, listeners = self._ask((memory_mb, search_path), [rules])
        self._clone_requests = [FileIO(listener) for listener in listeners]

    def start(self, stdin: int, stdout: int, job: int) -> int:
        return int(self._ask(None, [stdin, stdout, job])[0])

    def end(self, pid: int) -> tuple[int, float]:
        """Kills it if it still runs. Returns its exit status and its CPU time."""
        os.kill(pid, signal.SIGKILL)
        status, seconds = self._ask(pid, [])[0]
        return status, seconds

    def watch(self, pids: Sequence[int], events: Sequence[int], seconds: float) -> tuple[int | None, float]:
        """The first of `events` to become readable, or None once time is up; and for how long `pids` all slept.

        They are charged for computing and for sleeping, but not for waiting their turn at a core.
        """
        asleep, tick, cpu_before = 0.0, time.monotonic() + _TICK, None
        while True:
            if (event := self._wait(events, max(0, tick - time.monotonic()))) is not None:
                return event, asleep
            if time.monotonic() >= tick:
                with contextlib.suppress(*_GONE):
                    asleep += _TICK * all(_stat(thread)[0] not in b"RD" for pid in pids for thread in _threads(pid))
                cpu = sum(int(ticks) for pid in pids for ticks in _stat(Path(f"/proc/{pid}"))[11:13])
                cpu_before = cpu if cpu_before is None else cpu_before
                if asleep + (cpu - cpu_before) / os.sysconf("SC_CLK_TCK") > seconds:
                    return None, asleep
                tick = time.monotonic() + _TICK

    def close(self) -> None:
        self.server.kill()
        self.server.wait()
        with self._asking:
            self._link.close()

    def _wait(self, events: Sequence[int], seconds: float | None) -> int | None:
        """The first of `events` that is readable. None after a time-out, or after answering a request to clone."""
        ready = _readable([*events, *(each.fileno() for each in self._clone_requests)], seconds)
        if ready and ready[0] not in events:
            with self._answering, contextlib.suppress(*_GONE):
                if _readable(ready[:1], 0):  # Another thread may have answered it.
                    seccomp.answer_clone(ready[0], self._refusal)
            return None
        return next(iter(ready), None)

    def _refusal(self, asker: int, for_thread: bool) -> int:
        if for_thread:
            return 0 if len(_threads(asker)) < MAX_THREADS else errno.EAGAIN
        return 0 if asker == self.server.pid else errno.EPERM

    def _ask(self, request: Any, descriptors: Sequence[int]) -> tuple[Any, list[int]]:
        try:
            with self._asking:
                socket.send_fds(self._link, [marshal.dumps(request)], descriptors)
                while self._wait([self._link.fileno()], None) is None:
                    pass
                message, given, _, _ = socket.recv_fds(self._link, 4096, 1)
            reply = marshal.loads(message)
        except (OSError, EOFError):
            reply = "the fork server died"
        if isinstance(reply, str):
            self.close()
            raise SandboxError(reply)
        return reply, given


def _readable(descriptors: Sequence[int], seconds: float | None) -> list[int]:
    """In the order given. `select` would refuse the high descriptors that a large group's consoles reach."""
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return sorted(dict(poll.poll(seconds and seconds * 1000)), key=descriptors.index)


def _threads(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/task").iterdir())


def _stat(process: Path) -> list[bytes]:
    """The fields after its name, from its state on."""
    return (process / "stat").read_bytes().rpartition(b")")[2].split()

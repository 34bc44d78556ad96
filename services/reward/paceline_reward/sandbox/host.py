"""The trusted side of the sandbox. It raises for every failure that is not the solution's own."""

import contextlib
import importlib.util
import marshal
import os
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from paceline_reward.sandbox import SandboxError, kernel, roles
from paceline_reward.sandbox.children import Children

_SELF_TEST = f"""
import os, socket, threading
for what, attempt in dict(
    read_files=lambda: open({__file__!r}),
    write_files=lambda: open("/dev/zero", "wb"),
    make_sockets=socket.socket,
    start_processes=lambda: os.fork() or os._exit(0),
    send_signals=lambda: os.kill(os.getppid(), 0),
).items():
    try:
        attempt()
        print("it can", what.replace("_", " "))
    except PermissionError:
        pass
threading.Thread(target=print, args=["confined"]).start()
"""


@dataclass(frozen=True)
class Tests:
    setup: CodeType
    body: CodeType
    # The tests' names for the solution's functions.
    remote: dict[str, str]
    # Top-level modules that they need.
    imports: set[str]
    # What runs ahead of the solution, in its process.
    preamble: str


class Sandbox:
    """Runs one job at a time, or any number of consoles. Making one proves that it confines."""

    def __init__(self, time_limit: float, memory_mb: int, packages: Sequence[str]) -> None:
        if sys.platform != "linux":
            raise SandboxError("the sandbox needs Linux")
        self.time_limit = time_limit
        specs = [spec for name in packages if (spec := importlib.util.find_spec(name)) and spec.origin]
        self.modules = {spec.name for spec in specs} | sys.stdlib_module_names
        paths = [Path((spec.submodule_search_locations or [str(spec.origin)])[0]) for spec in specs]
        self.children = Children(memory_mb, paths)
        self._tester: tuple[int, socket.socket] | None = None
        output, _ = self.run_program(_SELF_TEST, "", 30)
        if output != "confined\n":
            self.children.close()
            raise SandboxError(f"the self-test failed: {(output or 'a confined program cannot run').splitlines()[0]}")

    def run_program(self, source: str, stdin: str, seconds: float) -> tuple[str | None, float]:
        """What a program prints (None unless it ends well and in time), and the time that it used."""
        with _file(stdin.encode()) as given, _file(b"") as printed, _job("program", source) as job:
            pid = self.children.start(given, printed, job)
            with ending_of(pid) as ending:
                event, asleep = self.children.watch([pid], [ending], seconds)
            status, cpu = self.end(pid, by_itself=event == ending)
            output = os.pread(printed, os.fstat(printed).st_size, 0).decode(errors="replace")
        return (output if status == 0 else None), asleep + cpu

    def run_tests(self, solution: Sequence[str], tests: Tests) -> bool:
        """Whether the tests pass. They run confined too, in a process of their own, and alone decide."""
        tester, control = self._tester or self.start("tester")
        self._tester = None
        near, far = socket.socketpair()
        with near, far, _job("solution", *solution) as solving, _job(tests.setup, tests.body, tests.remote) as testing:
            socket.send_fds(control, [b"."], [near.fileno(), testing])
            pid = self.children.start(far.fileno(), far.fileno(), solving)
            with ending_of(pid) as ending:
                event, _ = self.children.watch([pid, tester], [control.fileno(), ending], self.time_limit)
            self.end(pid, by_itself=event == ending)
            spoke = event == control.fileno()
            verdict = control.recv(4096) if spoke else roles.FAILED
        # The tests' process is used again, which halves the cost of a job, unless they may have left state behind.
        if spoke and verdict and tests.imports <= roles.STATELESS_MODULES:
            self._tester = tester, control
        else:
            with control:
                status, _ = self.children.end(tester)
            if not verdict and status != roles.GARBLED:
                raise SandboxError(f"the tests' process ended with status {status}")
        if verdict not in (roles.PASSED, roles.FAILED, b""):
            raise SandboxError(verdict.decode(errors="replace"))
        return verdict == roles.PASSED

    def start(self, role: str) -> tuple[int, socket.socket]:
        """A process that takes messages, and the link to it."""
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, _job(role) as job:
            return self.children.start(theirs.fileno(), theirs.fileno(), job), control

    def end(self, pid: int, by_itself: bool) -> tuple[int, float]:
        status, cpu = self.children.end(pid)
        # A confined process cannot send signals, even to itself.
        if by_itself and status == -signal.SIGKILL:
            self.children.close()
            raise SandboxError("a confined process was killed from outside, perhaps for lack of memory")
        return status, cpu


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def ending_of(pid: int) -> contextlib.AbstractContextManager[int]:
    """A descriptor that becomes readable when the process ends."""
    return _closing(kernel.syscall(kernel.PIDFD_OPEN, pid, 0))


def _file(content: bytes) -> contextlib.AbstractContextManager[int]:
    """A file in memory."""
    descriptor = kernel.checked(kernel.libc.memfd_create(b"paceline", 1))
    os.pwrite(descriptor, content, 0)
    return _closing(descriptor)


def _job(*parts: str | CodeType | dict[str, str]) -> contextlib.AbstractContextManager[int]:
    return _file(marshal.dumps(parts))

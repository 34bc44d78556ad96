"""Starts processes that cannot outlive this one, and says why one has died."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from paceline import logs, rpc
from paceline.errors import PacelineError
from paceline.service import LOOPBACK

# -P keeps a user's `random.py` in the working directory from shadowing a library.
PYTHON = [sys.executable, "-P"]
PACELINE = [*PYTHON, "-m", "paceline"]
OWN_TOKEN = secrets.token_urlsafe()
"""The token of this process's launches, unless the user has set one."""


def free_port() -> int:
    """One below those that the kernel hands out, so that nothing takes it while its service restarts."""
    while True:
        with contextlib.suppress(OSError), socket.create_server((LOOPBACK, port := 15000 + secrets.randbelow(15000))):
            return port


class Process:
    """A command under a keeper, with its output in a log file. While it is well, it answers at `port`."""

    def __init__(self, name: str, command: Sequence[str], port: int, log: Path, env: Mapping[str, str]) -> None:
        self.name, self.port, self._command, self._log, self._env = name, port, command, log, env
        self._offset = log.stat().st_size if log.exists() else 0
        self._entries: list[tuple[str, str]] = []
        self.start()

    def start(self) -> None:
        """Also starts it again, once it has ended."""
        self._error = self._last_line = self._killed_because = ""
        with self._log.open("ab") as output:
            self._keeper = subprocess.Popen(
                [*PYTHON, "-m", "paceline.launch.keeper", *self._command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **self._env},
                start_new_session=True,
            )

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._keeper.poll()

    def news(self) -> list[tuple[str, str]]:
        """The level and message of all that it has logged since the last call."""
        self._read_log()
        entries, self._entries = self._entries, []
        return entries

    def cause(self) -> str:
        """Why it has ended."""
        self._read_log()
        if self.status == 128 + signal.SIGKILL:
            return self._killed_because or f"{self.name} was killed, perhaps for lack of memory"
        return self._error or f"{self.name} ended with status {self.status}: {self._last_line}"

    def failure(self) -> PacelineError:
        return PacelineError(f"{self.cause()}\n({self.name} stopped; its log is {self._log})")

    def terminate(self) -> None:
        self._keeper.terminate()

    def kill(self, because: str = "") -> None:
        """Kills it and its descendants, by closing the keeper's input."""
        assert self._keeper.stdin
        self._killed_because = because
        self._keeper.stdin.close()

    def stop(self) -> None:
        self.kill()
        self._keeper.wait()

    def _read_log(self) -> None:
        with self._log.open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole) + len(newline)
        for line in whole.decode(errors="replace").splitlines():
            self._last_line = line.strip() or self._last_line
            if entry := logs.parse(line):
                self._entries.append(entry)
                # Later errors are mostly consequences of the first.
                if entry[0] == "ERROR" and not self._error:
                    self._error = entry[1]


class Processes:
    """The processes of one launch. Leaving the `with` block ends them, last started first."""

    def __init__(self, log_dir: Path) -> None:
        self.log_dir = log_dir
        self.started: list[Process] = []
        # Even on loopback, the machine's other users must not be able to call the services.
        os.environ.setdefault(rpc.TOKEN_VARIABLE, OWN_TOKEN)

    def start(self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None, port: int = 0) -> Process:
        self.started.append(Process(name, command, port, self.log_dir / f"{name}.log", env or {}))
        return self.started[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.started):
            process.stop()

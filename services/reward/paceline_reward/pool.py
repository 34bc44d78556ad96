"""Worker processes that can be killed. One that dies, overruns or is abandoned is replaced at once."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from paceline.errors import PacelineError
from paceline_reward import metrics

# Importing a user's file may load a model.
IMPORT_SECONDS = 600


class OutOfTime(PacelineError):
    """The worker used up the CPU time that it had allowed itself for a job."""


def ending(status: int) -> str | None:
    return signal.strsignal(-status) if status < 0 else f"status {status}"


class _Worker:
    def __init__(self, module: str, env: Mapping[str, str]) -> None:
        self._link, theirs = socket.socketpair()
        self._link.setblocking(False)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "paceline_reward.worker", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **env},
                start_new_session=True,
            )

    async def ask(self, job: object) -> Any:
        """The reply, or None if the worker died first."""
        loop, reply = asyncio.get_running_loop(), bytearray()
        with contextlib.suppress(ConnectionError):
            await loop.sock_sendall(self._link, json.dumps(job).encode() + b"\n")
            while chunk := await loop.sock_recv(self._link, 1 << 16):
                reply += chunk
                if chunk.endswith(b"\n"):
                    return json.loads(reply)
        return None

    def kill(self) -> None:
        """Ends it, with whatever it started."""
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._link.close()


class Pool:
    """Runs the functions of `module`, first come first served."""

    def __init__(self, module: str, size: int, env: Mapping[str, str]) -> None:
        self._module, self._env, self._name = module, env, module.rpartition(".")[2]
        self._workers = {_Worker(module, env) for _ in range(size)}
        # A stack, so that a light load keeps to the workers that have already imported what it needs.
        self._idle = list(self._workers)
        self._turns = asyncio.Semaphore(size)
        metrics.WORKERS.labels(self._name).set_function(lambda: sum(w.process.poll() is None for w in self._workers))
        metrics.BUSY_WORKERS.labels(self._name).set_function(lambda: size - len(self._idle))

    async def call(self, function: str, *arguments: object, timeout: float) -> Any:
        """The function's result. `timeout` runs from when a worker takes the job."""
        async with self._turns:
            worker, reply = self._idle.pop(), None
            try:
                if worker.process.poll() is not None:
                    worker = self._replace(worker)
                async with asyncio.timeout(timeout):
                    reply = await worker.ask([function, arguments])
            except TimeoutError:
                raise PacelineError(f"no result came within {timeout:g} seconds") from None
            finally:
                if reply:
                    self._idle.append(worker)
                else:
                    self._idle.insert(0, self._replace(worker))
        if not reply:
            status = worker.process.returncode
            if status == -signal.SIGPROF:
                raise OutOfTime("it takes longer than reward.time_limit")
            raise PacelineError(f"its worker died ({ending(status)})")
        if "error" in reply:
            raise PacelineError(reply["error"])
        return reply["value"]

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def _replace(self, worker: _Worker) -> _Worker:
        worker.kill()
        if worker not in self._workers:  # The pool has been closed.
            return worker
        successor = _Worker(self._module, self._env)
        self._workers ^= {worker, successor}
        metrics.WORKER_RESTARTS.labels(self._name).inc()
        return successor

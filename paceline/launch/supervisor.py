"""Watches a launch: shows what its services say, and restarts those that crash or freeze."""

import json
import socket
import threading
import time
from collections import Counter

from paceline.errors import LASTING, TERMINATED, PacelineError
from paceline.launch.display import Display
from paceline.launch.processes import Process, Processes
from paceline.service import LOOPBACK

RESTARTS = 5
"""Of one service, while the run gets no further."""
FROZEN_SECONDS, STARTING_SECONDS, _PROBE_SECONDS = 60, 7200, 5
_USAGE_ERROR = 2


class Supervisor:
    """The run lasts as long as `lead` does."""

    def __init__(self, processes: Processes, lead: Process, shown: Display) -> None:
        self._processes, self._lead, self._shown = processes, lead, shown
        self._restarts = Counter[Process]()
        self._furthest = 0
        self._over = threading.Event()

    def run(self) -> None:
        """However it ends, the learner first gets to save."""
        for process in self._processes.started:
            threading.Thread(target=self._kill_when_frozen, args=(process,), daemon=True).start()
        try:
            while self._lead.status not in (0, TERMINATED):
                self._show()
                for process in self._processes.started:
                    if process.status is not None and not (process is self._lead and process.status in (0, TERMINATED)):
                        self._restart(process)
                time.sleep(0.05)
            self._show()
        except (KeyboardInterrupt, PacelineError):
            self._save_and_stop()
            raise
        finally:
            self._over.set()

    def _restart(self, process: Process) -> None:
        self._show()
        if process.status in (LASTING, _USAGE_ERROR):
            raise process.failure()
        self._restarts[process] += 1
        if self._restarts[process] > RESTARTS:
            raise PacelineError(f"after {RESTARTS} restarts with no new step, {process.failure()}")
        self._shown.warn(f"{process.cause()}; restarting {process.name} ({self._restarts[process]} of {RESTARTS})")
        process.start()

    def _save_and_stop(self) -> None:
        if self._lead.status is None:
            self._lead.terminate()
            if self._furthest:
                self._shown.say("saving a checkpoint; Ctrl-C again stops at once, without it")
            while self._lead.status is None:
                self._show()
                time.sleep(0.05)
            self._show()
            if self._lead.status not in (0, TERMINATED):
                self._shown.warn(str(self._lead.failure()))

    def _show(self) -> None:
        for process in self._processes.started:
            for level, message in process.news():
                if level == "STEP":
                    self._shown.step(row := json.loads(message))
                    if row["step"] > self._furthest:
                        self._furthest = row["step"]
                        self._restarts.clear()
                elif level == "WARNING":
                    self._shown.warn(message)

    def _kill_when_frozen(self, process: Process) -> None:
        """Counts probes and not the time, so that a machine that wakes from sleep kills nothing."""
        silent = absent = 0
        while not self._over.is_set():
            try:
                with socket.create_connection((LOOPBACK, process.port), _PROBE_SECONDS) as connection:
                    # Any reply is a sign of life, also the refusal that Redis or a TLS server gives.
                    connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                    connection.recv(4096)
                silent = absent = 0
            except TimeoutError:
                silent += _PROBE_SECONDS
            except OSError as error:
                silent, absent = 0, absent + _PROBE_SECONDS if isinstance(error, ConnectionRefusedError) else 0
            if silent >= FROZEN_SECONDS or absent >= STARTING_SECONDS:
                process.kill(f"{process.name} did not answer for {max(silent, absent)} seconds")
                silent = absent = 0
            self._over.wait(0 if silent else _PROBE_SECONDS)

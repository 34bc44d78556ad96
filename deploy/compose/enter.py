"""A service container's first process: runs `paceline serve` with the secrets and the plan, until the run ends.

Docker restarts a container that fails, whatever its status. So when the run is over, for better or worse, the learner
leaves word: a restarted learner then exits at once with the same status, and the other services end.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import plan

from paceline import logs
from paceline.config.reading import read_yaml
from paceline.errors import LASTING, PASSING, TERMINATED, PacelineError
from paceline.run_folder import RunFolder, read_rows, replacing
from paceline.terminal import printable


def start(service: str, captured: bool = False) -> subprocess.Popen[str]:
    seat = plan.take_seat(service)
    if seat is None:
        raise PacelineError(f"there is no room for another {service}: a run has one learner, and a GPU one replica")
    environment = os.environ | seat | {"PACELINE_TOKEN": plan.TOKEN.read_text()}
    command = ["paceline", "serve", service, str(plan.CONFIG), "--host=0.0.0.0", "--grpc-port=7000", "--http-port=8000"]
    if service != "reward":
        environment["PACELINE_REDIS_URL"] = plan.REDIS_URL.read_text()
        command.append("--reward=reward:7000")
    stdout, stderr = (subprocess.PIPE, subprocess.STDOUT) if captured else (None, None)
    child = subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr, text=True, errors="replace")
    signal.signal(signal.SIGTERM, lambda *_: os.kill(child.pid, signal.SIGTERM))
    return child


def wait_for(child: subprocess.Popen[str]) -> int:
    """Its status as a shell gives it. Orphans come to a container's first process, and are reaped on the way."""
    while (ended := os.wait())[0] != child.pid:
        pass
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    status = os.waitstatus_to_exitcode(ended[1])
    return 128 - status if status < 0 else status


def replica(service: str) -> int:
    """Ends with the run, which frees its GPU and lets the next run start it with that run's settings and code."""
    written = plan.CONFIG.stat().st_mtime_ns
    child, dismissed = start(service), threading.Event()

    def watch() -> None:
        while not plan.ENDED.exists() and plan.CONFIG.stat().st_mtime_ns == written:
            time.sleep(0.5)
        dismissed.set()
        os.kill(child.pid, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    status = wait_for(child)
    if dismissed.is_set():
        # If the next run has begun, `up` took this container to be part of it, so Docker must restart it.
        return 0 if plan.ENDED.exists() else PASSING
    return status


def learner() -> int:
    """Shows what `paceline train` would, and keeps the whole output in the run folder."""
    from paceline.launch.display import Display, evaluations

    if plan.ENDED.exists():
        print("the run has ended, as said above; `docker compose up` starts it again")
        return int(plan.ENDED.read_text())
    settings = read_yaml(plan.CONFIG)
    folder, shown, noise = RunFolder(Path(settings["output_dir"])), Display(settings["steps"]), deque[str](maxlen=60)
    on_host = f"./{folder.path.relative_to(plan.WORK)}"

    def relay(lines: Iterable[str]) -> None:
        with (folder.logs / "learner.log").open("a", buffering=1) as log:
            for line in lines:
                with contextlib.suppress(OSError):  # A full disk is the learner's to report.
                    log.write(line)
                match logs.parse(line):
                    case "STEP", row:
                        shown.step(json.loads(row))
                    case level, message if level != "INFO":
                        shown.say(f"{level.lower()}: {message}")
                    case None:
                        noise.append(line)

    with folder.locked():
        child = start("learner", captured=True)
        (relaying := threading.Thread(target=relay, args=[child.stdout], daemon=True)).start()
        status = wait_for(child)
        relaying.join(timeout=2)  # An orphaned rank may hold the pipe open.
    if status in (0, LASTING):
        with replacing(plan.ENDED) as draft:
            draft.write_text(str(status))
    if status == 0 and len(read_rows(folder.metrics)) >= settings["steps"]:
        for line in (*evaluations(folder), f"the model is in {on_host}/model"):
            shown.say(line)
        shown.say("Grafana and Prometheus stay up until `docker compose down`")
    elif status in (0, TERMINATED):
        shown.say("stopped; `docker compose up` resumes")
    else:
        shown.say(f"{'' if status == LASTING else ''.join(noise)}the whole log is {on_host}/logs/learner.log")
    return status


if __name__ == "__main__":
    plan.leave_root()
    try:
        sys.exit(learner() if sys.argv[1] == "learner" else replica(sys.argv[1]))
    except PacelineError as error:
        sys.exit(printable(f"error: {error}"))

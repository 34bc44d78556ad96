"""Runs the real command, as a user would."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

from paceline.run_folder import RunFolder, read_rows
from tests import tiny

ROOT = Path(__file__).parents[2]
PACELINE = [sys.executable, "-m", "paceline"]
# Several ranks and replicas would each want a card.
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def reward(name):
    return {"functions": [f"{Path(__file__).with_name('rewards.py')}:{name}"]}


def write_config(folder, family="llama", **changes):
    defaults = {"steps": 3, "prompts_per_step": 2, "group_size": 4, "reward": reward("low_ids"), "dtype": "float32"}
    defaults |= {"sampling": {"max_tokens": 8}, "optimizer": {"lr": 0.01}, "output_dir": str(folder / "run")}
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps(tiny.settings(family, **defaults | changes)))
    return folder / "config.yaml"


def paceline(*arguments, cwd=None, command=PACELINE, env=NO_GPU):
    line = [*command, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=150, cwd=cwd, env=os.environ | env)


def trained(config, *overrides, **options):
    """Trains to the end, and returns the rows of metrics."""
    done = paceline("train", config, *overrides, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return read_rows(RunFolder(Path(re.search("the model is in (.*)", done.stdout)[1]).parent).metrics)


def refusal(done):
    """The one message of a command that failed cleanly."""
    assert done.returncode not in (0, None) and "Traceback" not in done.stdout + done.stderr, done.stderr
    assert done.stderr.count("error: ") == 1, done.stderr
    return done.stderr


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Live:
    """A run in the background."""

    def __init__(self, config, *overrides):
        self.folder = RunFolder(config.parent / "run")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        self.process = subprocess.Popen(
            [*PACELINE, "train", config, *overrides], **pipes, env=os.environ | NO_GPU | {"PACELINE_TOKEN": "secret"}
        )
        line = next(line for line in self.process.stdout if "watch it at" in line)
        assert "secret" not in line
        self.url = re.search(r"https?://[^/]+", line)[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def steps(self):
        return len(read_rows(self.folder.metrics))

    def call(self, method, route, token="secret"):
        return httpx.request(method, self.url + route, headers={"Authorization": f"Bearer {token}"}, trust_env=False)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def service(self, name):
        """The process of one service, not its keeper."""
        lines = ((each, each.cmdline()) for each in self.descendants())
        words = ((each, [word.rpartition("/")[2].replace("valkey", "redis") for word in line]) for each, line in lines)
        mine = (each for each, line in words if name in line or "".join(line).startswith(f"{name}-server"))
        return next(each for each in mine if "paceline.launch.keeper" not in each.cmdline())


def all_gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))

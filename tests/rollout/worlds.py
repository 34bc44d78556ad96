"""Tools, environments and reward functions for the tests of multi-turn episodes."""

import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from paceline.errors import PacelineError

SEEN = []


def add(a: int, b: int = 1) -> int:
    """Adds two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


def echo(text: str) -> str:
    """Says it back."""
    return text


def wait(seconds: float) -> str:
    """Sleeps."""
    time.sleep(seconds)
    return "slept"


def meet(folder: str, count: int) -> str:
    """Returns once so many calls are waiting at the same time."""
    os.close(tempfile.mkstemp(dir=folder)[0])
    while len([*Path(folder).iterdir()]) < count:
        time.sleep(0.05)
    return "met"


def _once(folder, name):
    try:
        Path(folder, name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Counter:
    """Written as for TRL."""

    def reset(self, start=0, **kwargs):
        self.count = start
        return f" Start at {start}."

    def increment(self, step: int) -> int:
        """Counts up.

        Args:
            step: By how much.
        """
        if step < 0:
            raise ValueError("only upwards")
        self.count += step
        return self.count

    async def groups_seen(self) -> str:
        """Reads and changes the module's state."""
        await asyncio.sleep(0)
        SEEN.append(1)
        return str(len(SEEN))

    @property
    def never_read(self):
        raise AssertionError


class Fragile:
    def reset(self, folder):
        self.folder, self.count, self.episode_done = folder, 0, False

    def work(self, fault: str) -> str:
        """Breaks in the given way: once, or with `always` every time."""
        self.count += 1
        if fault == "always" or (fault == "raise" and _once(self.folder, fault)):
            raise PacelineError("the database is down")
        if fault == "die" and _once(self.folder, fault):
            os._exit(3)
        if fault == "hang" and _once(self.folder, fault):
            time.sleep(600)
        if fault == "spawn":
            Path(self.folder, f"pid-{subprocess.Popen(['sleep', '600']).pid}").touch()
        self.fault = fault
        return str(self.count)

    def finalize(self) -> str:
        """Ends the episode."""
        self.episode_done = True
        return "done"

    def get_turn_reward(self):
        return 0.25

    def get_reward(self):
        if getattr(self, "fault", "") == "reward" and _once(self.folder, "reward"):
            raise KeyError("count")
        return self.count

    def _close(self):
        if hasattr(self, "folder"):
            Path(self.folder, f"closed-{os.getpid()}-{id(self)}-{time.monotonic_ns()}").touch()


def counted(environments, completions, prompts, log_extra, **kwargs):
    log_extra("tool_messages", [sum(m["role"] == "tool" for m in each if isinstance(m, dict)) for each in completions])
    log_extra("told", ["Start at" in str(prompt) for prompt in prompts])
    return [each.count if isinstance(each, Counter) else None for each in environments]

"""Keeps the ranks from outliving one another, and tells all of them when one has had SIGTERM."""

import os
import signal
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist

from paceline.errors import PASSING
from paceline.logs import log

SILENCE = timedelta(seconds=60)


class Pulse:
    """A small collective on a thread of its own, which fails long before training's would.

    When a rank dies or freezes, NCCL may wait for half an hour. `on_sigterm` is called on that thread.
    """

    def __init__(self, ranks: int, on_sigterm: Callable[[], None]) -> None:
        self.on_sigterm = on_sigterm
        self.terminated = self.ending = False
        self._parent = os.getppid()
        self._group = dist.new_group(backend="gloo", timeout=SILENCE) if ranks > 1 else None
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))
        threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        while os.getppid() == self._parent:
            terminated = torch.tensor(int(self.terminated))
            try:
                if self._group:
                    dist.all_reduce(terminated, group=self._group)
            except RuntimeError:
                break
            if terminated and not self.ending:
                self.terminated = True
                self.on_sigterm()
            time.sleep(0.2)
        if not self.ending:
            log.warning("part of the learner has died or frozen, so this rank ends too")
            os._exit(PASSING)

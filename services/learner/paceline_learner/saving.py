"""The first rank's watch over what is being written: a full disk delays a save, and never loses the weights."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from pathlib import Path

from prometheus_client import Counter, Gauge

from paceline.config import RunConfig
from paceline.errors import PacelineError, first_line
from paceline.logs import log
from paceline.run_folder import RunFolder
from paceline_learner.intake import Intake
from paceline_learner.retention import Retention

_STEP = Gauge("paceline_learner_checkpoint_step", "The step of the newest whole checkpoint")
_FAILED = Counter("paceline_learner_failed_checkpoints", "Checkpoints and exports that could not be written")

PATIENCE_SECONDS, _PAUSE_SECONDS = 3600, 5


class Saving:
    def __init__(self, config: RunConfig, intake: Intake, step: int) -> None:
        self._folder, self._intake = RunFolder(config.output_dir), intake
        self.retention = Retention(config.checkpoint, self._folder)
        self.step = step
        """Of the newest checkpoint that is whole, or is being written and has not yet failed."""
        self._watching: asyncio.Task[None] | None = None
        self._problem = ""
        self._trying_since: float | None = None
        self._stands_at(step)

    def follow(self, step: int, writing: Future[None]) -> None:
        """If it fails, training goes on, and the checkpoint before stays."""

        async def watch() -> None:
            if await self._written(self._folder.checkpoint(step), asyncio.wrap_future(writing)):
                self.retention.saved(step)
                self._stands_at(step)
            elif self.step == step:
                self.step = max(self._folder.saved_steps(), default=0)

        self.step = step
        self._watching = asyncio.create_task(watch())

    async def lacks(self, step: int) -> bool:
        """At the end: whether this step is still to be saved. After a failure, it allows time to make room."""
        if self._watching:
            await self._watching
        if self.step < step and self._problem:
            await self._pause()
        return self.step < step

    async def write_model(self, write: Callable[[Path], None], confirm: Callable[[], None]) -> None:
        def work() -> None:
            confirm()
            write(self._folder.path)

        while not await self._written(self._folder.model, asyncio.to_thread(work)):
            await self._pause()

    def _stands_at(self, step: int) -> None:
        _STEP.set(step)
        # Should the newest turn out damaged, a resume starts from the one before.
        self._intake.keep_after = min(self._folder.saved_steps()[-2:], default=0)

    async def _written(self, path: Path, writing: Awaitable[None]) -> bool:
        try:
            await writing
        except PacelineError:
            raise
        except Exception as error:  # safetensors and tokenizers have exceptions of their own
            _FAILED.inc()
            self._problem = f"cannot write {path}: {first_line(error)}"
            log.warning("%s; it will be tried again", self._problem)
            return False
        self._problem = ""
        return True

    async def _pause(self) -> None:
        self._trying_since = self._trying_since or time.monotonic()
        if time.monotonic() - self._trying_since > PATIENCE_SECONDS:
            raise PacelineError(self._problem)
        await asyncio.sleep(_PAUSE_SECONDS)

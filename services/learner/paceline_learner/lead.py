"""The first rank's part in a step, beyond the update that all ranks share."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path

from paceline.chat import Chat
from paceline.config import RunConfig
from paceline.errors import PacelineError
from paceline.proto.trajectory_pb2 import Batch
from paceline.run_folder import RunFolder
from paceline.status import Phase
from paceline.streams import is_tombstone
from paceline.weights import Weights
from paceline_learner import metrics
from paceline_learner.coordinator import Stopped
from paceline_learner.diagnosis import Diagnosis
from paceline_learner.hub import Hub
from paceline_learner.saving import Saving
from paceline_learner.schedule import Filled
from paceline_learner.session import Session

_TIMED = ("wait", "update", "checkpoint", "publish")


class Follower:
    """Any other rank, which has nothing to add."""

    chat: Chat | None = None

    def phase(self, name: Phase) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    async def publish(self, version: int, weights: Weights | None) -> None:
        pass

    async def collect(self, step: int) -> Batch:
        return Batch()

    def record(self, step: int, update: dict[str, float]) -> None:
        pass

    def confirm(self) -> None:
        pass

    def saving(self, step: int, writing: Future[None]) -> None:
        pass

    async def lacks_checkpoint(self, step: int) -> bool:
        return False

    async def finish(self, write_model: Callable[[Path], None] | None) -> None:
        pass


class Lead(Follower):
    """A reason to stop becomes a `stop` batch, so that all ranks save a checkpoint before it is reported."""

    def __init__(self, config: RunConfig, session: Session) -> None:
        self.chat, self._session, self._coordinator = session.chat, session, session.coordinator
        self._control, self._folder = session.coordinator.control, RunFolder(config.output_dir)
        self._diagnosis, self._saving = Diagnosis(config), Saving(config, self._coordinator.intake, session.state.step)
        self._hub = Hub(config.hub) if config.hub else None
        self._filled = Filled()
        self._seconds: Counter[str] = Counter()
        self._last_step_ended = 0.0
        self.ending: Exception | None = None
        """Why the run ends before its time."""

    @contextlib.contextmanager
    def phase(self, name: Phase) -> Iterator[None]:
        self._control.phase, began = name, time.monotonic()
        yield
        self._seconds.update({name: time.monotonic() - began})

    async def publish(self, version: int, weights: Weights | None) -> None:
        assert weights
        with self._unless_ending():
            await self._coordinator.publish(version, weights)
            await self._session.service.set_ready()

    async def collect(self, step: int) -> Batch:
        filled = None
        with self._unless_ending():
            if not self._last_step_ended:
                await self._coordinator.under_way(step)
                self._last_step_ended, self._seconds = time.monotonic(), Counter()
            with self.phase("wait"):
                filled = await self._coordinator.collect(step)
            if filled:
                self._diagnosis.check_groups(filled)
        await self._coordinator.clear_shared_gpu()
        if self.ending:
            return Batch(stop=True)
        self._filled = filled or Filled()
        wanted, self._control.checkpoint_wanted = self._control.checkpoint_wanted, False
        return Batch(
            groups=self._filled.in_order(), checkpoint=wanted and (bool(filled) or self._saving.step < step - 1)
        )

    def record(self, step: int, update: dict[str, float]) -> None:
        now = time.monotonic()
        times = {f"time/{name}_s": float(self._seconds[name]) for name in _TIMED}
        set_aside = sum(map(is_tombstone, self._filled.in_order() + self._filled.replaced))
        row = {"step": step, **metrics.of_step(self._filled, step), "groups/set_aside": set_aside, **update}
        self._coordinator.records.step(
            row | {"time/step_s": now - self._last_step_ended} | times, self._filled.in_order()
        )
        self._last_step_ended, self._seconds = now, Counter()
        self._coordinator.withdraw()
        with self._unless_ending():
            self._diagnosis.check_update(update)

    def confirm(self) -> None:
        """The last word on a checkpoint: its steps' metrics are on disk, and the run is still this learner's."""
        self._coordinator.records.sync()
        self._session.incarnation.check()

    def saving(self, step: int, writing: Future[None]) -> None:
        self._saving.follow(step, writing)

    async def lacks_checkpoint(self, step: int) -> bool:
        with self.phase("finishing"), self._unless_ending():
            await self._coordinator.finish_evaluations()
        if lacks := await self._saving.lacks(step):
            await self._coordinator.clear_shared_gpu()
        return lacks

    async def finish(self, write_model: Callable[[Path], None] | None) -> None:
        if write_model:
            await self._saving.write_model(write_model, self.confirm)
        with self._unless_ending():
            await self._coordinator.wait_for(self._saving.retention.commands)
            if self._hub:
                await self._coordinator.wait_for([self._hub.upload(self._folder)])
        await self._saving.retention.close()
        # A finished run has no use for its log, and a replay of a failed one would only fail again.
        self._session.keeps_log = isinstance(self.ending, Stopped)

    @contextlib.contextmanager
    def _unless_ending(self) -> Iterator[None]:
        try:
            yield
        except (Stopped, PacelineError) as reason:
            self.ending = self.ending or reason
            self._control.stop()

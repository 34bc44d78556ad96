"""The first rank's dealings with the replicas: what goes out with each version, and every wait for what comes back."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable

from prometheus_client import Counter

from paceline.config import RunConfig
from paceline.errors import PacelineError
from paceline.logs import log
from paceline.status import Status
from paceline.weights import Weights
from paceline_learner.control import Control
from paceline_learner.intake import Intake
from paceline_learner.publisher import Publisher
from paceline_learner.records import Records
from paceline_learner.schedule import Filled, Schedule

_WAITED = Counter("paceline_learner_wait_seconds", "Time spent waiting for the replicas")

COMPLAIN_SECONDS, NO_REPLICA_SECONDS, NO_GROUP_SECONDS = 120, 3600, 4 * 3600


class Stopped(Exception):
    """Raised by any wait, once the run has been asked to stop."""


class Coordinator:
    def __init__(
        self, config: RunConfig, schedule: Schedule, intake: Intake, publisher: Publisher, records: Records
    ) -> None:
        self.control, self.intake, self.records = Control(), intake, records
        self._config, self._schedule, self._publisher = config, schedule, publisher
        self._evaluating: dict[str, int] = {}
        """The version that each unfinished evaluation is of."""

    async def run(self) -> None:
        """Feeds the replicas, and takes in their groups."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._publisher.run(self.control.news.set))
            await self.intake.run(self._notice)

    async def publish(self, version: int, weights: Weights) -> None:
        """Sends a version out, with the slots that it admits and any evaluation that is due."""
        # A push would change the weights under an evaluation.
        await self._until(lambda: set(self._evaluating.values()) <= {version})
        await self._publisher.publish(version, weights)
        self.intake.post(self._schedule.admit(version))
        config = self._config
        if version in (0, config.steps) or (config.eval.every and version % config.eval.every == 0):
            for name in (source.name for source in config.data.eval):
                if name not in self._evaluating and (name, version) not in self.records.evaluated:
                    self.intake.post(self._schedule.evaluate(name, version))
                    self._evaluating[name] = version
        self._notice()

    def withdraw(self) -> None:
        """Lets go of the published weights, unless a replica that joins would need them for an evaluation."""
        if not self._evaluating:
            self._publisher.withdraw()

    async def collect(self, step: int) -> Filled | None:
        """The step's groups, or None if a checkpoint is wanted before they may be trained on."""

        def ready() -> bool:
            evaluation_needs_gpu = self._evaluating and self._config.rollout.sleep
            return self._schedule.is_full(step) and not (self.control.paused or evaluation_needs_gpu)

        await self._until(lambda: self.control.checkpoint_wanted or ready())
        return self._schedule.take(step) if ready() else None

    async def clear_shared_gpu(self) -> None:
        if self._config.rollout.sleep:
            await self._publisher.sleep()

    async def finish_evaluations(self) -> None:
        await self._until(lambda: not self._evaluating)

    async def replicas_started(self) -> None:
        await self._until(lambda: self._publisher.replicas >= (self._config.rollout.replicas or 1))

    async def under_way(self, step: int) -> None:
        """Waits out the start-up: until a replica has weights, unless the log already holds the step."""
        await self._until(lambda: self._publisher.delivered or self._schedule.is_full(step))

    async def wait_for(self, work: Iterable[Awaitable[None]]) -> None:
        """Waits for work that has deadlines of its own, unless the run is stopped first."""
        everything = asyncio.gather(*work)
        everything.add_done_callback(lambda _: self.control.news.set())
        await self._until(everything.done, on_replicas=False)
        everything.result()

    async def status(self) -> Status:
        with contextlib.suppress(TimeoutError):  # while Redis is away, its last counts stand
            await asyncio.wait_for(self.intake.count_slots(), 1)
        return Status(
            phase="paused" if self.control.paused and self.control.phase == "wait" else self.control.phase,
            step=self.records.last_step,
            steps=self._config.steps,
            replicas=self._publisher.replicas,
            queued_slots=self.intake.queued,
            leased_slots=self.intake.leased,
            ready_groups=self._schedule.ready_groups,
        )

    def _notice(self) -> None:
        for name, version in list(self._evaluating.items()):
            if self._schedule.is_full(version, name):
                self.records.evaluation(name, version, self._schedule.take(version, name).in_order())
                del self._evaluating[name]
        self.control.news.set()

    async def _until(self, ready: Callable[[], bool], on_replicas: bool = True) -> None:
        control = self.control
        now = began = complained = had_replica = time.monotonic()
        while not (control.stopping or ready()):
            idle = control.paused or not on_replicas
            control.news.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await control.news.wait()
            before, now = now, time.monotonic()
            if idle:
                began = had_replica = now
            else:
                _WAITED.inc(now - before)
            had_replica = now if self._publisher.replicas else had_replica
            if now - had_replica > NO_REPLICA_SECONDS:
                raise PacelineError(f"there has been no rollout replica for {NO_REPLICA_SECONDS} seconds")
            if now - max(began, self.intake.last_group) > NO_GROUP_SECONDS:
                raise PacelineError(f"the rollout replicas have sent no group for {NO_GROUP_SECONDS} seconds")
            if now - max(had_replica, complained) > COMPLAIN_SECONDS:
                log.warning("waiting for a rollout replica")
                complained = now
        if control.stopping:
            raise Stopped

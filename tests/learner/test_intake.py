"""The learner's end of a real Redis, with the test as the replica."""

import asyncio

import pytest
import torch

from paceline import data, streams
from paceline.chat import Chat
from paceline.errors import PacelineError
from paceline.launch.processes import Processes
from paceline.launch.redis_server import start_redis
from paceline.run_folder import RunFolder
from paceline_learner import coordinator, intake
from paceline_learner.incarnation import Incarnation
from paceline_learner.publisher import Publisher
from paceline_learner.schedule import Schedule
from tests import tiny
from tests.learner.test_schedule import filled


class Scene:
    def __init__(self, config, redis):
        self.config, self.redis, self.incarnation = config, redis, Incarnation(RunFolder(config.output_dir), "same")
        self.schedule = Schedule(config, data.load(config, Chat(config)), 0)
        self.intake = intake.Intake(redis, self.schedule, self.incarnation, config.redis.log_bytes)

    async def until(self, condition):
        async with asyncio.timeout(10):
            while not (found := await condition()):
                await asyncio.sleep(0.01)
        return found

    async def fill(self, **changes):
        """Answers every awaited slot. An audit posts again only those closed before it, so they come in batches."""
        slots = []

        async def has_all():
            slots.extend((await self.redis.claim("replica", self.incarnation.name, 99, 0, 99))[0])
            return len(slots) == len(self.schedule.awaited())

        await self.until(has_all)
        slots.sort(key=lambda slot: slot.step)
        for slot in slots:
            (group := filled(slot, **changes)).replica = "replica"
            await self.redis.append(group)
        return slots

    async def log_holds(self, steps):
        async def holds():
            entries = await self.redis._client.xrange(self.redis._keys["log"])
            return [streams.Entry.parse(*entry).group.slot.step for entry in entries] == steps

        await self.until(holds)


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "_AUDIT_SECONDS", 0.01)

    async def run(url, scene):
        settings = {"steps": 4, "max_lag": 3, "prompts_per_step": 1, "group_size": 2, "output_dir": str(tmp_path)}
        config = tiny.config(**settings, redis={"url": url})
        async with streams.connect(config) as connection:
            made = Scene(config, connection)
            await connection.open_log(made.incarnation.name)
            made.intake.post(made.schedule.admit(0))
            running = asyncio.create_task(made.intake.run(lambda: None))
            await scene(made)
            running.cancel()

    with Processes(tmp_path) as processes:
        url = start_redis(processes, tmp_path)
        yield lambda scene: asyncio.run(run(url, scene))


def test_a_group_from_outside_the_lag_is_counted_and_its_slot_is_posted_again(play):
    async def scene(run):
        before, first = intake._REFUSED._value.get(), await run.fill(versions=[9, 9])
        assert await run.fill() == first and intake._REFUSED._value.get() == before + 4
        await run.log_holds([1, 2, 3, 4])
        run.intake.keep_after = 3
        await run.log_holds([4])
        assert run.schedule.ready_groups == 4

    play(scene)


def test_past_its_cap_the_log_loses_its_oldest_steps_and_training_nothing(play, caplog):
    async def scene(run):
        size = filled(run.schedule.awaited()[0]).ByteSize()
        run.intake._log_bytes = 2.6 * size
        await run.fill()
        await run.log_holds([3, 4])
        assert run.schedule.ready_groups == 4 and caplog.text.count("redis.log_bytes") == 1

    play(scene)


def test_a_learner_with_no_replica_says_so_and_gives_up_by_its_deadline(play, monkeypatch, caplog):
    monkeypatch.setattr(coordinator, "COMPLAIN_SECONDS", 0.1)
    monkeypatch.setattr(coordinator, "NO_REPLICA_SECONDS", 1.5)

    async def scene(run):
        publisher = Publisher(run.redis, run.incarnation.name, "127.0.0.1", torch.device("cpu"))
        with pytest.raises(PacelineError, match="there has been no rollout replica"):
            await coordinator.Coordinator(run.config, run.schedule, run.intake, publisher, None).collect(1)
        assert "waiting for a rollout replica" in caplog.text

    play(scene)

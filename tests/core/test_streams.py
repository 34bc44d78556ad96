"""Slots, leases and groups on a real Redis."""

import asyncio
import traceback

import pytest

from paceline import streams
from paceline.errors import PacelineError
from paceline.launch.processes import Processes, free_port
from paceline.launch.redis_server import start_redis
from paceline.proto.rollout_pb2 import Replica
from paceline.proto.trajectory_pb2 import Group, Slot
from tests import tiny


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Processes(folder := tmp_path_factory.mktemp("redis")) as processes:
        yield start_redis(processes, folder)


@pytest.fixture
def play(url, tmp_path):
    """Runs a scene against a fresh run's keys, with four slots each for steps 2 and 1."""

    async def run(scene):
        async with streams.connect(tiny.config(redis={"url": url}, output_dir=str(tmp_path))) as redis:
            await redis.open_log("1")
            await redis.post(
                "1", (Slot(step=step, index=i, min_version=step - 2, size=8) for step in (2, 1) for i in range(4))
            )
            await scene(redis)

    return lambda scene: asyncio.run(run(scene))


async def claim(redis, name, version=0, held=0, room=1000, incarnation="1"):
    return (await redis.claim(name, incarnation, version, held, room))[0]


def test_slots_go_lowest_step_first_and_only_to_weights_that_may_sample_them(play):
    async def scene(redis):
        assert await claim(redis, "a", incarnation="2") == []
        assert [slot.step for slot in await claim(redis, "a", room=17)] == [1, 1]
        assert [slot.step for slot in await claim(redis, "a", version=-1)] == [1, 1]
        assert await claim(redis, "a", held=4, room=7) == []
        assert len(await claim(redis, "b", room=1)) == 1
        assert [len(ids) for ids in await redis.open_slots()] == [3, 5]

    play(scene)


def test_replicas_share_the_open_slots_evenly(play):
    async def scene(redis):
        for name in "abcd":
            await redis.beat(Replica(name=name), [])
        assert [len(await claim(redis, name)) for name in "abcd"] == [2, 2, 2, 2]

    play(scene)


def test_a_slot_is_filled_once_and_only_by_its_holder(play):
    async def scene(redis):
        slot, *_ = await claim(redis, "a")
        assert [await redis.append(Group(slot=slot, replica=name)) for name in "baa"] == [False, True, False]
        assert [entry.group.slot for entry in await redis.read()] == [slot]

    play(scene)


def test_a_silent_replica_loses_its_slots_and_a_beating_one_keeps_them(play, monkeypatch):
    monkeypatch.setattr(streams, "LEASE_SECONDS", 1)

    async def scene(redis):
        await redis.beat(Replica(name="silent"), [])
        [kept], [lost] = await claim(redis, "beating", room=8), await claim(redis, "silent", room=8)
        monkeypatch.setattr(streams, "LEASE_SECONDS", 60)
        assert await redis.beat(Replica(name="beating"), [streams.slot_id(kept)]) == []
        await asyncio.sleep(1.1)
        assert [replica.name for replica in await redis.replicas()] == ["beating"]
        taken = await claim(redis, "other")
        assert lost in taken and kept not in taken
        assert await redis.beat(Replica(name="silent"), [streams.slot_id(lost)]) == [streams.slot_id(lost)]
        assert not await redis.append(Group(slot=lost, replica="silent"))

    play(scene)


def test_a_leaving_replica_hands_its_slots_back(play):
    async def scene(redis):
        await redis.beat(Replica(name="a"), [])
        held = await claim(redis, "a")
        await redis.leave("a")
        assert await redis.replicas() == [] and await claim(redis, "b") == held

    play(scene)


def test_a_slot_that_two_replicas_died_with_runs_alone_and_is_set_aside_after_a_third(play):
    async def scene(redis):
        for name in "ab":
            deadly, bystander = await claim(redis, name, room=16)
            await redis.leave(name, crashed=True)
        assert await claim(redis, "busy", held=1) == []
        assert await redis.claim("c", "1", 0, 0, 1000) == ([deadly], True)
        assert await redis.claim("d", "1", 0, 0, 1000) == ([bystander], True)
        await redis.leave("c", crashed=True)
        assert await redis.append(Group(slot=bystander, replica="d"))
        tombstone, _ = (entry.group for entry in await redis.read())
        assert tombstone.slot == deadly and streams.is_tombstone(tombstone) and len(tombstone.episodes) == 8
        assert len(await claim(redis, "e")) == 6

    play(scene)


def test_replicas_that_leave_in_good_order_never_count_against_a_slot(play):
    async def scene(redis):
        for name in "abcde":
            assert len(await claim(redis, name)) == 8
            await redis.leave(name)

    play(scene)


def test_time_in_which_redis_heard_nobody_is_not_held_against_a_replica(play, monkeypatch):
    monkeypatch.setattr(streams, "LEASE_SECONDS", 2)

    async def scene(redis):
        held = await claim(redis, "a")
        await asyncio.sleep(3.2)
        assert await claim(redis, "b") == [] and await redis.append(Group(slot=held[0], replica="a"))

    play(scene)


def test_a_new_learner_keeps_only_its_predecessors_log_and_the_old_one_can_change_nothing(play):
    async def scene(redis):
        first, second, *_ = await claim(redis, "a")
        await redis.append(Group(slot=first, replica="a"))
        await redis.open_log("2", predecessor="1")
        [entry] = await redis.read()
        await redis.post("1", [second])
        await redis.forget("1", [entry.id])
        assert not await redis.append(Group(slot=second, replica="a")) and await redis.open_slots() == (set(), set())
        await redis.open_log("3", predecessor="2")
        assert await redis.read() == [entry]
        await redis.open_log("5", predecessor="4")
        assert await redis.read() == []

    play(scene)


def test_a_cancellation_is_never_swallowed(play):
    async def poll(redis):
        while True:
            await redis.replicas()

    async def scene(redis):
        for turns in range(60):
            polling = asyncio.create_task(poll(redis))
            for _ in range(turns):
                await asyncio.sleep(0)
            polling.cancel()
            assert (await asyncio.wait([polling], timeout=5))[0] and polling.cancelled()

    play(scene)


def test_a_wrong_password_is_named_and_not_shown(url):
    async def connect():
        async with streams.connect(tiny.config(redis={"url": f"redis://:hunter2@{url.rpartition('@')[2]}"})):
            pass

    with pytest.raises(PacelineError, match=r"cannot reach Redis at 127\.0\.0\.1.*password") as caught:
        asyncio.run(connect())
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("address", ["redis://:hunter2@127.0.0.1:{}", "redis://:hunter2/x@127.0.0.1:{}"])
def test_a_redis_that_is_not_there_is_named_without_its_password(address):
    async def connect():
        async with streams.connect(tiny.config(redis={"url": address.format(free_port())}), patience=0.1):
            pass

    with pytest.raises(PacelineError, match="Redis") as caught:
        asyncio.run(connect())
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))

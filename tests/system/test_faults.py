"""Seeded faults, one after another, on a run of several ranks and two replicas. One replica is on a host of its own."""

import contextlib
import itertools
import random
import secrets
import shutil
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from paceline.errors import PASSING, TERMINATED
from paceline.run_folder import read_rows
from paceline.streams import LEASE_SECONDS
from paceline_learner.schedule import row_for
from tests import tiny
from tests.system.cluster import Cluster, can_make_hosts, shell
from tests.system.launching import eventually

pytestmark = pytest.mark.skipif(not can_make_hosts(), reason="network namespaces and mounts need root and iproute2")

FAR = "rollout-far"
PHASES = {"sampling": FAR, "push": FAR, "checkpoint": "learner"}
"""And the service that is held in each while the fault strikes."""
VICTIMS = ("learner", "rank", FAR, "reward", "redis")
KINDS = [
    *itertools.product(("kill", "freeze"), VICTIMS),
    *(("terminate", victim) for victim in ("learner", FAR)),
    *(("wipe", "redis"), ("lose", "redis"), ("cut", FAR)),
]
EVERY_FAULT = [*((*kind, phase) for kind in KINDS for phase in PHASES), *[("fill", "disk", "checkpoint")] * 2]
RUNS = [
    {"max_lag": 0},
    {"max_lag": 1, "eval": {"every": 9}},
    {"max_lag": 2, "algorithm": {"preset": "dapo"}, "learner": {"ranks": 3}},
    {"max_lag": 1, "checkpoint": {"every": 5, "keep": 1}, "learner": {"ranks": 2, "zero_stage": 3}},
    {"max_lag": 0, "lora": {"rank": 4}, "eval": {"every": 7}},
]


@contextlib.contextmanager
def two_hosts(root, **settings):
    """A cluster in network namespaces of its own, with its run folder on a small disk of its own."""
    near, far = (f"paceline-{secrets.token_hex(4)}" for _ in range(2))
    places = {far: "10.0.0.2", near: "10.0.0.1"}

    def place(name):
        host = far if name == FAR else near
        return places[host], ["ip", "netns", "exec", host]

    with contextlib.ExitStack() as stack:
        for host in places:
            shell(f"ip netns add {host}")
            stack.callback(shell, f"ip netns delete {host}")
        shell(f"ip link add wire netns {near} type veth peer name wire netns {far}")
        for host, address in places.items():
            for change in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                shell(f"ip -n {host} {change}")
        (disk := root / "disk").mkdir(parents=True)
        shell(f"mount -t tmpfs -o size=64m none {disk}")
        stack.callback(shell, f"umount {disk}")
        rows = tiny.settings()["data"]["train"]
        data = {"train": rows, "eval": [{"path": rows, "limit": 3}] if "eval" in settings else []}
        defaults = {"prompts_per_step": 4, "learner": {"ranks": 2}, "output_dir": str(disk / "run"), "data": data}
        cluster = stack.enter_context(Cluster(root, place, **defaults | settings))
        cluster.wire = lambda state: shell(f"ip -n {far} link set wire {state}")
        yield cluster


def strike(cluster, kind, victim, phase, chance):
    """Does the harm in that phase, then does what an operator's tools would: restarts, thaws or makes room."""
    service = "learner" if victim == "rank" else victim
    # Half are too short for anyone to give up on the victim.
    seconds = chance.choice((chance.uniform(0.2, 3), LEASE_SECONDS + chance.uniform(1, 4)))
    ballast, failures = cluster.root / "disk" / "ballast", cluster.log("learner").count("cannot write")
    with cluster.held(PHASES[phase], phase):
        before, struck = cluster.steps(), cluster.processes(service) if victim != "disk" else []
        if victim == "rank":
            struck = [chance.choice([each for each in struck if "paceline_learner.rank" in each.cmdline()])]
        match kind:
            case "kill" | "lose":
                struck[0].kill()
            case "terminate":
                struck[0].terminate()
            case "freeze":
                for process in struck:
                    process.suspend()
            case "wipe":
                with redis.Redis(unix_socket_path=str(cluster.redis_data / "socket"), password="password") as client:
                    client.flushall()
                    client.script_flush()
            case "cut":
                cluster.wire("down")
            case "fill":
                with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
                    while True:
                        file.write(bytes(4096))
    began = time.monotonic()
    match kind:
        case "kill" | "lose" | "terminate":
            graceful = TERMINATED if victim == "learner" else 0
            expected = graceful if kind == "terminate" else PASSING if victim == "rank" else 137
            assert cluster.ended(service) == expected
            if kind == "lose":
                shutil.rmtree(cluster.redis_data / "appendonlydir")
            cluster.up(service)
        case "freeze":
            time.sleep(seconds)
            began = time.monotonic()
            for process in struck:
                process.resume()
        case "cut":
            time.sleep(seconds)
            began = time.monotonic()
            cluster.wire("up")
        case "fill":
            eventually(lambda: cluster.log("learner").count("cannot write") > failures + 1)
            ballast.unlink()
    # Far enough that steps which were already sampled do not count.
    cluster.goes_on(cluster.config.max_lag + 2, since=max(before, cluster.steps()))
    recovery = time.monotonic() - began
    cluster.samples(FAR)
    return recovery


def survive(root, seed, faults, settings):
    chance, times = random.Random(seed), []
    with two_hosts(root, seed=seed, **settings) as cluster:
        cluster.up(*chance.sample(["redis", "reward", "learner", "rollout-near", FAR], 5))
        cluster.samples(FAR)
        cluster.goes_on()
        for fault in chance.sample(faults, len(faults)):
            print(f"seed {seed}, step {cluster.steps()}:", *fault, flush=True)
            times.append((fault, strike(cluster, *fault, chance)))
            assert all(service.status is None for service in cluster.services.values()), f"{fault} killed another"
        rows = cluster.finish()
        assert not any(row["groups/set_aside"] or row["reward/failed_share"] for row in rows)
        if every := cluster.config.eval.every:
            evaluated = [row["step"] for row in read_rows(cluster.folder.evals)]
            assert evaluated == sorted({*range(0, len(rows), every), len(rows)})
        if cluster.config.algorithm.flat_groups != "replace":
            # A full disk may have cost a step its file of answers, though never its training.
            kept = [group for row in rows for group in read_rows(cluster.folder.episodes_of(row["step"]))]
            assert len(kept) > 2 * len(rows)
            assert all(each["row"] == row_for(seed, 12, 4 * each["step"] - 4 + each["slot"], 0) for each in kept)
    return times


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_run_survives_a_few_faults(tmp_path):
    faults = [
        ("kill", "rank", "checkpoint"),
        ("kill", FAR, "push"),
        ("freeze", FAR, "push"),
        ("kill", "reward", "sampling"),
        ("lose", "redis", "sampling"),
        ("cut", FAR, "push"),
        ("fill", "disk", "checkpoint"),
    ]
    assert len(survive(tmp_path, 0, faults, RUNS[1])) == 7


@pytest.mark.faults
@pytest.mark.timeout(7200)
def test_runs_survive_every_fault_in_every_phase(tmp_path):
    tiny.settings()  # made once, before the threads want it
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(survive, tmp_path / str(seed), seed, EVERY_FAULT, run) for seed, run in enumerate(RUNS)]
    times = defaultdict(list)
    for (kind, victim, _), seconds in itertools.chain(*(run.result() for run in runs)):
        times[f"{kind} {victim}"].append(seconds)
    for name, seconds in sorted(times.items()):
        print(
            f"{name:22} {len(seconds):3} times  median {statistics.median(seconds):4.1f} s  worst {max(seconds):4.1f} s"
        )
    assert sum(map(len, times.values())) >= 200

"""What a run promises when its services come and go."""

import json
import re
import shutil
import socket
import ssl
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

import httpx
import pytest
import redis
from safetensors.torch import load_file

from paceline import streams
from paceline.errors import LASTING
from paceline.run_folder import RunFolder, read_rows
from tests import tiny
from tests.system.cluster import Cluster
from tests.system.launching import NO_GPU, Live, eventually, paceline, refusal, reward, trained, write_config

ALL = ("learner", "rollout-0", "reward", "redis")
VLLM = {"engine": "vllm", "vllm": {"distributed_executor_backend": "uni"}}


@pytest.mark.slow
def test_a_killed_learner_samples_nothing_again_and_reaches_the_same_weights(tmp_path):
    rows = tiny.settings()["data"]["train"]
    settings = {"max_lag": 2, "algorithm": {"preset": "dapo"}, "checkpoint": {"every": 10}, "eval": {"every": 4}}
    with Cluster(tmp_path, **settings, data={"train": rows, "eval": [{"path": rows, "limit": 2}]}) as cluster:
        cluster.up(*ALL)
        # The second time the newest checkpoint is damaged, so the log must reach back to the one before.
        for step, saved, resumes_from in ((16, 10, 10), (36, 30, 20)):
            with cluster.held("learner", f"step-{step}"):
                eventually(cluster.folder.checkpoint(saved).exists)
                cluster.kill("learner")
            if resumes_from < saved:
                (cluster.folder.checkpoint(saved) / "tensors-00000.safetensors").write_bytes(b"cut short")
            before = cluster.notes("trained")
            cluster.up("learner")
            eventually(lambda: [each["step"] for each in cluster.notes("trained")].count(step) == 2)  # noqa: B023
            again = [(each["step"], each["weights"]) for each in cluster.notes("trained")[len(before) :]]
            first = {each["step"]: each["weights"] for each in before}
            assert again[: step - resumes_from] == [(each, first[each]) for each in range(resumes_from + 1, step + 1)]
        assert max(Counter(each["slot"] for each in cluster.notes("appended")).values()) == 1
        last = len(cluster.finish())
        assert [row["step"] for row in read_rows(cluster.folder.evals)] == sorted({*range(0, last, 4), last})


@pytest.mark.slow
def test_replicas_come_and_go_and_share_the_work(tmp_path):
    with Cluster(tmp_path, prompts_per_step=8, max_lag=0) as cluster:
        cluster.up(*ALL)
        cluster.goes_on()
        cluster.up(*(joiners := [f"rollout-{index}" for index in (1, 2, 3)]))
        for name in joiners:
            cluster.samples(name)
        first = cluster.steps() + 2
        cluster.goes_on(12)
        shares = Counter((each["step"], each["by"]) for each in cluster.notes("appended"))
        by_step = [[shares[step, f"rollout-{index}"] for index in range(4)] for step in range(first, first + 10)]
        assert by_step.count([2, 2, 2, 2]) >= 8, by_step

        with cluster.held("rollout-1", "sampling"):
            cluster.services["rollout-1"].terminate()
        assert cluster.ended("rollout-1") == 0 and cluster.goes_on() < streams.LEASE_SECONDS / 2
        with cluster.held("rollout-2", "sampling"):
            cluster.kill("rollout-2")
        killed = cluster.goes_on()
        with cluster.held("rollout-3", "push"):
            cluster.processes("rollout-3")[0].suspend()
        frozen = cluster.goes_on(2)
        assert killed < 15 and frozen < 15
        print(f"training went on {killed:.1f} s after a kill, and {frozen:.1f} s after a freeze in a push")

        cluster.services["rollout-0"].terminate()
        eventually(lambda: "is gone; waiting for another" in cluster.log("learner"))
        cluster.up("rollout-4")
        cluster.samples("rollout-4")
        cluster.finish()


@pytest.mark.vllm
@pytest.mark.timeout(600)
def test_a_vllm_replica_joins_and_takes_over_from_one_that_is_killed(tmp_path):
    with Cluster(tmp_path, prompts_per_step=4, max_lag=0, rollout=VLLM) as cluster:
        cluster.up(*ALL)
        cluster.goes_on()
        cluster.up("rollout-1")
        cluster.samples("rollout-1")
        with cluster.held("rollout-0", "push"):
            cluster.kill("rollout-0")
        assert cluster.goes_on(3) < 15
        everything = [process for name in ("learner", "rollout-1") for process in cluster.processes(name)]
        sockets = [each for process in everything for each in process.net_connections("inet")]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} <= {"127.0.0.1", "::ffff:127.0.0.1"}
        cluster.finish()


@pytest.mark.slow
def test_a_second_learner_fences_out_the_first_even_one_that_was_frozen_in_a_save(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.up(*ALL)
        cluster.goes_on(7)
        cluster.up("learner-2")
        assert cluster.ended("learner") == LASTING and "another learner has taken over" in cluster.log("learner")
        with cluster.held("learner-2", "checkpoint"):
            for process in (frozen := cluster.processes("learner-2")):
                process.suspend()
        cluster.up("learner-3")
        cluster.goes_on(7)
        for process in frozen:
            process.resume()
        assert cluster.ended("learner-2") == LASTING and "another learner has taken over" in cluster.log("learner-2")
        cluster.goes_on()
        cluster.finish("learner-3")


@pytest.mark.faults
def test_a_slot_that_kills_replicas_is_set_aside_and_named(tmp_path):
    with Cluster(tmp_path, prompts_per_step=4, max_lag=0) as cluster:
        (tmp_path / "deadly").write_text("[3, 1]")
        cluster.up(*ALL)
        for _ in range(3):
            cluster.ended("rollout-0")
            cluster.up("rollout-0")
        cluster.goes_on(5, since=0)
        assert [(each["slots"], each["alone"]) for each in cluster.notes("died")] == [(4, False), (4, False), (1, True)]
        assert "sums.jsonl" in next(
            line for line in cluster.log("learner").splitlines() if "set aside at step 3" in line
        )
        rows = cluster.finish()
        assert {row["step"]: row["groups/set_aside"] for row in rows if row["reward/failed_share"]} == {3: 1}


@pytest.mark.faults
def test_a_rank_that_stays_frozen_ends_the_learner_so_that_it_can_be_restarted(tmp_path):
    with Cluster(tmp_path, learner={"ranks": 2}) as cluster:
        cluster.up(*ALL)
        cluster.goes_on(7)
        next(each for each in cluster.processes("learner") if each.environ().get("RANK") == "1").suspend()
        assert cluster.ended("learner") == 75
        cluster.up("learner")
        cluster.goes_on()
        cluster.finish()


@pytest.mark.parametrize(
    "steps", [pytest.param(400, marks=pytest.mark.slow), pytest.param(2000, marks=pytest.mark.faults)]
)
@pytest.mark.timeout(1800)
def test_memory_levels_off(tmp_path, steps):
    """Eight steps of lag, and an update that takes longer than sampling, keep the learner the slower side."""
    settings = {"max_lag": 8, "reward": reward("coin"), "algorithm": {"epochs": 3}, "checkpoint": {"every": 20}}
    with Live(write_config(tmp_path, steps=100_000, **settings)) as live:
        eventually(live.steps)
        watched = {name: live.service(name) for name in ("paceline_learner.rank", "rollout", "reward", "redis")}
        client = redis.from_url(watched["rollout"].environ()[streams.URL_VARIABLE], protocol=2)
        readings = []
        while (step := live.steps()) < steps:
            families = {name: [each, *each.children(recursive=True)] for name, each in watched.items()}
            sizes = {name: sum(each.memory_info().rss for each in family) / 2**20 for name, family in families.items()}
            readings.append((step, sizes | {"log entries": client.xlen(*client.keys("*:log"))}))
            time.sleep(0.2)
    for name in readings[0][1]:
        third, last = (
            statistics.median(each[name] for step, each in readings if quarter <= 4 * step / steps < quarter + 1)
            for quarter in (2, 3)
        )
        print(f"{name}: {third:.1f} in the third quarter of {steps} steps, {last:.1f} in the last")
        assert max(each[name] for _, each in readings) < 2 * 100 if name == "log entries" else last < third + 4


@pytest.mark.slow
def test_a_run_folder_of_format_1_goes_on_from_where_it_stopped(tmp_path):
    stored = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "stored")
    folder = RunFolder(stored / "run")
    folder.config.write_text(folder.config.read_text().replace("HERE", str(stored)))
    kept = read_rows(folder.metrics)
    rows = trained(stored / "config.yaml", "steps=3", cwd=stored)
    assert rows[:2] == kept and folder.saved_steps() == [2, 3]
    ours, theirs = load_file(folder.model / "model.safetensors"), load_file(stored / "after_step_3.safetensors")
    assert all(ours[name].allclose(theirs[name], atol=1e-5) for name in theirs)

    (stored / "model" / "config.json").write_text(json.dumps(json.loads((stored / "model/config.json").read_text())))
    assert "the content of `model`" in refusal(paceline("train", stored / "config.yaml", "steps=4", cwd=stored))


@pytest.mark.slow
def test_a_run_over_tls_answers_nothing_in_the_clear(tmp_path, monkeypatch):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=paceline -addext subjectAltName=DNS:paceline"
    subprocess.run([*request.split(), "-keyout", "tls.key", "-out", "tls.crt"], cwd=tmp_path, capture_output=True)
    monkeypatch.setenv("PACELINE_TLS", str(tmp_path))
    config = write_config(tmp_path, steps=100_000)
    assert "needs tls.crt, tls.key and ca.crt" in refusal(paceline("train", config, env=NO_GPU))
    shutil.copy(tmp_path / "tls.crt", tmp_path / "ca.crt")
    with Live(config) as live:
        eventually(lambda: live.steps() > 2)
        logs = "".join((live.folder.logs / f"{name}.log").read_text() for name in ("learner", "rollout-0", "reward"))
        addresses = re.findall(r"(\S+) \((?:gRPC|HTTP)\)", logs)[-6:]
        trusting = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        trusting.set_alpn_protocols(["h2", "http/1.1"])
        for host, port in (address.split(":") for address in addresses):
            with trusting.wrap_socket(socket.create_connection((host, port)), server_hostname="paceline") as secured:
                assert secured.version().startswith("TLS")
        with pytest.raises(httpx.TransportError):
            httpx.get(live.url.replace("https", "http") + "/healthz", trust_env=False)

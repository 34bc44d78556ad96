"""Starting, steering, stopping and resuming a run."""

import contextlib
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import psutil
import pytest
import redis
from safetensors.torch import load_file

from paceline import rpc, streams
from paceline.launch.supervisor import RESTARTS
from paceline.proto.rollout_pb2 import Manifest
from paceline.proto.trajectory_pb2 import Group
from paceline.run_folder import read_rows
from tests import tiny
from tests.system.launching import Live, all_gone, eventually, paceline, refusal, reward, trained, write_config

LONG = {"steps": 100_000, "max_lag": 0, "reward": reward("coin"), "algorithm": {"kl_coef": 0.1}}


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    with Live(write_config(tmp_path_factory.mktemp("paused"), **LONG)) as live:
        eventually(live.steps)
        live.call("POST", "/pause")
        eventually(lambda: live.call("GET", "/status").json()["phase"] == "paused")
        yield live


def test_every_service_has_probes_and_metrics(paused):
    for name, metric in (("learner", "learner_step"), ("rollout-0", "rollout_tokens_total"), ("reward", "reward_")):
        address = re.search(r"(\S+) \(HTTP\)", (paused.folder.logs / f"{name}.log").read_text())[1]
        with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
            assert client.get("/healthz").is_success and client.get("/readyz").is_success
            assert f"\npaceline_{metric}" in client.get("/metrics").text


def test_nothing_listens_beyond_loopback_and_nothing_answers_without_the_token(paused):
    sockets = [each for process in paused.descendants() for each in process.net_connections("inet")]
    listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    for method, route in (
        ("GET", "/status"),
        ("POST", "/stop"),
        ("POST", "/resume"),
        ("GET", "/data/run"),
        ("GET", "/openapi.json"),
    ):
        assert paused.call(method, route, token="wrong").status_code == 401
    assert not any(b"secret" in path.read_bytes() for path in paused.folder.path.rglob("*.*") if path.is_file())


def test_calls_with_no_right_to_be_made_and_malformed_messages_are_refused(paused):
    """That they harm nothing shows in the tests after this one, which go on with the same run."""

    def call(service, method, payload, token="secret"):
        address = re.search(r"(\S+) \(gRPC\)", (paused.folder.logs / f"{service}.log").read_text())[1]
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            return channel.unary_unary(f"/paceline.{method}").future(payload, 30, metadata).code().name

    methods = [("rollout-0", f"Rollout/{name}") for name in ("Link", "Push", "Sleep")]
    for service, method in methods:
        assert call(service, method, b"") == "PERMISSION_DENIED"
    stale = Manifest(incarnation="1-stale", trained={"size": 1 << 60}).SerializeToString()
    assert call("rollout-0", "Rollout/Push", stale) == "PERMISSION_DENIED"
    for service, method in methods + [("reward", f"Reward/{name}") for name in ("Score", "ScoreMany", "Check")]:
        assert {call(service, method, b"", token) for token in (None, "wrong")} == {"UNAUTHENTICATED"}
        assert call(service, method, b"\xff" * 9) in ("INTERNAL", "UNKNOWN")
    for service, method in (methods[1], ("reward", "Reward/Score")):
        assert call(service, method, bytes(rpc.MAX_MESSAGE_BYTES + 1)) == "RESOURCE_EXHAUSTED"
    with pytest.raises((httpx.HTTPStatusError, httpx.NetworkError)):  # the server hangs up on it
        paused.call("GET", "/healthz", token="x" * 1_000_000).raise_for_status()


def test_redis_needs_its_password_which_is_kept_nowhere_and_rubbish_in_the_log_is_dropped(paused):
    url = paused.service("rollout").environ()[streams.URL_VARIABLE]
    password = re.search("://:(.*)@", url)[1]
    with pytest.raises(redis.AuthenticationError):
        redis.from_url(url.replace(f":{password}@", ""), protocol=2).ping()
    [key] = (client := redis.from_url(url, protocol=2)).keys("*:log")
    rubbish = [{"group": b"\xff\xff"}, {"other": "field"}, {"group": Group(slot={"step": 1}).SerializeToString()}]
    ids = [client.xadd(key, fields) for fields in rubbish]
    eventually(lambda: not any(client.xrange(key, each, each) for each in ids))
    assert not any(password.encode() in path.read_bytes() for path in paused.folder.path.rglob("*") if path.is_file())
    assert not any(password in word or "secret" in word for each in paused.descendants() for word in each.cmdline())


def test_a_second_launcher_on_the_same_folder_is_refused(paused):
    assert "another `paceline train` is running" in refusal(
        paceline("train", paused.folder.path.parent / "config.yaml")
    )


def test_a_paused_run_saves_on_request_and_goes_on_when_resumed(paused):
    status = eventually(lambda: (now := paused.call("GET", "/status").json())["ready_groups"] == 2 and now)
    assert (status["step"], status["replicas"], status["queued_slots"]) == (paused.steps(), 1, 0)
    assert "/checkpoint" in paused.call("GET", "/openapi.json").json()["paths"]
    paused.call("POST", "/checkpoint")
    eventually(lambda: status["step"] in paused.folder.saved_steps())
    assert paused.steps() == status["step"]
    paused.call("POST", "/resume")
    eventually(lambda: paused.steps() > status["step"] + 1)


def test_no_process_outlives_a_killed_launcher(paused):
    processes = paused.descendants()
    assert len(processes) >= 9
    os.killpg(paused.process.pid, signal.SIGKILL)
    eventually(lambda: all_gone(processes), 10)


def test_ctrl_c_checkpoints_and_a_resume_equals_an_unbroken_run(tmp_path):
    with Live(config := write_config(tmp_path / "broken", **LONG)) as live:
        eventually(lambda: live.steps() >= 3)
        processes = live.descendants()
        os.killpg(live.process.pid, signal.SIGINT)
        output = live.process.communicate(timeout=60)[0]
        assert live.process.returncode == 130 and "Traceback" not in output and all_gone(processes)
        assert live.folder.saved_steps() == [live.steps()]
    steps = f"steps={live.steps() + 8}"
    # Side by side, which also shows that two runs can share a machine.
    with ThreadPoolExecutor() as pool:
        resumed, unbroken = pool.map(trained, (config, write_config(tmp_path / "unbroken", **LONG)), (steps, steps))
    for name in ("step", "reward/mean", "tokens/generated", "policy/kl"):
        assert [row[name] for row in resumed] == pytest.approx([row[name] for row in unbroken], rel=1e-4)
    ours, theirs = (load_file(tmp_path / name / "run/model/model.safetensors") for name in ("broken", "unbroken"))
    assert all(ours[name].allclose(theirs[name], atol=1e-5) for name in theirs)


@pytest.mark.slow
def test_whatever_crashes_is_restarted_and_sigterm_to_everything_still_saves(tmp_path):
    with Live(write_config(tmp_path, **LONG, checkpoint={"every": 7})) as live:
        for name in ("rollout", "reward", "redis", "learner"):
            before = eventually(live.steps)
            live.service(name).kill()
            eventually(lambda: live.steps() > before + 10)  # noqa: B023
        for process in (*live.descendants(), live.process):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        output = live.process.communicate(timeout=60)[0]
    assert re.findall(r"was killed.*; restarting (\S+)", output)[:4] == ["rollout-0", "reward", "redis", "learner"]
    assert [row["step"] for row in read_rows(live.folder.metrics)] == [*range(1, live.folder.saved_steps()[-1] + 1)]


def test_restarts_are_bounded_and_the_run_then_ends_with_a_checkpoint_and_the_cause(tmp_path):
    with Live(write_config(tmp_path, **LONG)) as live:
        eventually(live.steps)
        killed = set()
        while len(killed) <= RESTARTS or live.process.poll() is None:
            with contextlib.suppress(psutil.Error, StopIteration):
                killed.add(replica := live.service("rollout"))
                replica.kill()
            time.sleep(0.1)
        output = live.process.communicate(timeout=60)[0]
        assert live.process.returncode == 1
        assert re.search(
            r"error: after 5 restarts with no new step, rollout-0 was killed.*\n\(rollout-0 stopped", output
        )
        assert live.folder.saved_steps()[-1] == len(read_rows(live.folder.metrics))


@pytest.mark.faults
@pytest.mark.parametrize("name", ["rollout", "reward", "redis", "paceline_learner.rank"])
def test_a_service_that_stays_frozen_is_restarted(tmp_path, name):
    with Live(write_config(tmp_path, **LONG, checkpoint={"every": 7})) as live:
        before = eventually(live.steps)
        live.service(name).suspend()
        eventually(lambda: live.steps() > before + 100, 200)


def test_a_service_that_dies_at_start_up_gives_one_message_and_the_folder_can_be_used_again(tmp_path):
    (tmp_path / "mine.py").write_text("import no_such_package\n")
    config = write_config(tmp_path, reward={"functions": [f"{tmp_path}/mine.py:score"]})
    assert re.search("mine.py, line 1.*no_such_package", refusal(paceline("train", config)))
    model = tiny.save(tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"cut short")
    assert f"cannot load the model {model}" in refusal(paceline("train", write_config(tmp_path, model=str(model))))

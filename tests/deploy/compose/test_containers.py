"""The shipped Dockerfiles and docker-compose.yml, in real containers."""

import json
import re
import socket
import time

import pytest

from paceline.config.reading import read_yaml
from paceline.run_folder import read_rows
from tests import tiny
from tests.deploy.compose.stack import OWNER, Stack, give_to_owner, run
from tests.system.launching import ROOT, eventually

pytestmark = [pytest.mark.compose, pytest.mark.timeout(2400)]

OUTSIDE = "192.0.2.1"
"""Stands for the internet. The tests give it to their own network namespace."""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    builder = Stack(tmp_path_factory.mktemp("build") / "paceline")
    # One at a time, so that the layers that they share are built once.
    for service in ("reward", "rollout", "learner"):
        builder.compose("build", service)


@pytest.fixture
def stack(images, tmp_path):
    yield (made := Stack(tmp_path / "paceline"))
    print(made.logs()[-20_000:])
    made.compose("down", "--volumes", "--timeout=0")


def own_project(stack, function):
    """A folder outside the clone that only its owner can read, with a model, data and reward code."""
    project = stack.clone.with_name("my project")
    tiny.save(project / "model")
    (project / "rows.jsonl").write_text(
        "".join(json.dumps({"question": f"{n}?", "answer": n}) + "\n" for n in range(12))
    )
    (project / "rewards.py").write_text("import tabulate\n" + (ROOT / "tests/system/rewards.py").read_text())
    settings = {"model": "model", "output_dir": "runs/sums", "data": {"train": "rows.jsonl"}, "steps": 100_000}
    settings |= {"prompts_per_step": 4, "group_size": 4, "sampling": {"max_tokens": 8}, "optimizer": {"lr": 0.01}}
    settings |= {"reward": {"functions": [f"rewards.py:{function}"]}}
    (project / "config.yaml").write_text(json.dumps(settings))
    give_to_owner(project)
    run("chmod", "-R", "go=", project)
    stack.variables |= {"PACELINE_PROJECT": str(project), "PACELINE_REWARD_PACKAGES": "tabulate"}
    stack.compose("build", "reward")
    return project


def gets_out(stack, service):
    run("ip", "address", "replace", OUTSIDE, "dev", "lo")
    with socket.create_server((OUTSIDE, 0)) as server:
        return (
            int(stack.python(service, f"import socket; print(socket.socket().connect_ex({server.getsockname()}))")) == 0
        )


def scale_up_and_kill(stack):
    stack.reach(2)
    # Paused, a short run cannot end before the new replicas have loaded.
    assert stack.call("POST", "/pause").is_success
    [learner] = stack.containers("learner")
    done = stack.compose("up", "--detach", "--no-recreate", "--scale", "rollout=3", "--scale", "reward=2")
    assert stack.containers("learner")[0]["State"]["Pid"] == learner["State"]["Pid"], done.stderr

    def counted(expression):
        time.sleep(1)
        return {each["metric"]["component"]: int(each["value"][1]) for each in stack.query(expression)}

    everyone = {"learner": 1, "rollout": 3, "reward": 2}
    eventually(lambda: counted("count by (component) (up == 1)") == everyone, 300)
    eventually(lambda: counted("paceline_learner_replicas") == {"learner": 3}, 300)
    stack.call("POST", "/resume")
    working = '{__name__=~"paceline_rollout_groups_total|paceline_reward_requests_total"} > 0'
    eventually(
        lambda: (
            counted(f"count by (component) (group by (component, instance) ({working}))") == {"rollout": 3, "reward": 2}
        ),
        300,
    )

    for service in ("rollout", "reward", "learner"):
        if service == "learner":
            stack.call("POST", "/checkpoint")
            eventually(stack.folder.saved_steps)
        stack.kill_and_await_restart(service)
        stack.reach(stack.steps() + 2)


def finished(stack):
    """The rows of a run that ended well, with every service."""
    assert stack.ended("learner") == [0]
    assert {*stack.ended("rollout"), *stack.ended("reward")} == {0}
    print(said := stack.logs("prepare", "learner"))
    assert "the model is in ./runs/sums/model" in said
    stack.compose("down")
    assert {path.stat().st_uid for path in (stack.clone / "runs").rglob("*")} == {OWNER}
    assert (stack.folder.model / "model.safetensors").is_file()
    return read_rows(stack.folder.metrics)


@pytest.mark.parametrize(
    ("service", "absent"),
    [("reward", {"torch", "transformers", "redis"}), ("rollout", {"deepspeed", "datasets"}), ("learner", {"vllm"})],
)
def test_an_image_is_whole_and_holds_only_its_service(images, service, absent):
    """Run as the chart runs it. Only Paceline itself lacks anything: what the other services need."""
    script = "id -u; id -g; mkdir $HOME; paceline --help > /tmp/help; uv pip freeze --system; ! uv pip check --system"
    options = ["--rm", "--read-only", "--cap-drop=all", "--network=none", "--tmpfs=/cache", "--entrypoint=sh"]
    done = run("podman", "run", *options, f"paceline-{service}:cpu", "-ec", script)
    user, group, *installed = done.stdout.split()
    assert set(re.findall("The package `(.*?)` requires", done.stderr)) == {"paceline"}
    assert user == group == "10001"
    assert not absent & {line.partition("==")[0] for line in installed}
    locked = (ROOT / "services" / service / "requirements.lock").read_text().split()
    assert set(locked) <= {line.removesuffix("+cpu") for line in installed}


def test_a_users_run_is_confined_and_outlives_scaling_kills_and_down(stack):
    own_project(stack, "coin")
    stack.variables |= {"HF_TOKEN": "hub-key", "WANDB_API_KEY": "tracker-key"}
    stack.compose("up", "--detach")
    stack.reach(1)
    token = stack.token()
    assert (stack.call("GET", "/status").status_code, stack.call("GET", "/status", "guess").status_code) == (200, 401)
    stack.call("POST", "/pause")

    for service in ("learner", "rollout", "reward"):
        [container] = stack.containers(service)
        run("podman", "healthcheck", "run", container["Id"])
        status = stack.python(service, "print(open('/proc/1/status').read())")
        assert f"Uid:\t{OWNER}\t{OWNER}\t{OWNER}" in status and f"CapPrm:\t{0:016}" in status

    sandbox = "from paceline_reward.sandbox.host import Sandbox as S; s = S(10, 1024, ['numpy'])"
    assert (
        stack.python("reward", f"{sandbox}; print(s.run_program('import numpy; print(6 * 7)', '', 30)[0])") == "42\n\n"
    )
    assert "-key" not in str(stack.containers("reward")[0]["Config"]["Env"])
    assert stack.python("reward", "import os; print(*os.listdir('/secrets'), *os.listdir('/work'))") == "token\n"
    given = "/secrets/grafana/password", "/etc/grafana/dashboards/paceline.json"
    run("podman", "exec", stack.containers("grafana")[0]["Id"], "cat", *given)
    ping = "import socket; s = socket.create_connection(('redis', 6379)); s.send(b'PING\\r\\n'); print(s.recv(99))"
    assert "NOAUTH" in stack.python("learner", ping)

    assert gets_out(stack, "learner") and not gets_out(stack, "reward")

    stack.call("POST", "/resume")
    scale_up_and_kill(stack)

    stack.compose("down")
    stopped_at = stack.steps()
    assert stack.folder.saved_steps()[-1] == stopped_at
    stack.variables["PACELINE_SETTINGS"] = f"steps={stopped_at + 3}"
    (stack.clone / "reward.env").write_text("JUDGE_KEY=granted\n")
    stack.variables["COMPOSE_FILE"] = "docker-compose.yml:deploy/compose/reward-online.yml"
    stack.compose("up", "--detach")
    assert gets_out(stack, "reward") and "JUDGE_KEY=granted" in stack.containers("reward")[0]["Config"]["Env"]
    assert stack.token() == token
    rows = finished(stack)
    assert [row["step"] for row in rows] == list(range(1, stopped_at + 4))


def test_a_mistake_is_named_once_and_the_mended_run_starts(stack):
    project = own_project(stack, "broken")
    for variable, value, message in [
        ("PACELINE_CONFIG", "other.yaml", "PACELINE_PROJECT must be a folder that holds other.yaml"),
        ("PACELINE_SETTINGS", "stesp=3", "unknown setting stesp; did you mean steps?"),
        ("PACELINE_SETTINGS", "output_dir=elsewhere", "output_dir must be a folder in runs/"),
    ]:
        stack.variables[variable] = value
        assert stack.compose("up", "--detach", check=False).returncode
        assert message in stack.logs("prepare") and "Traceback" not in stack.logs("prepare")
        assert stack.containers("learner")[0]["State"]["Status"] == "created"
        del stack.variables[variable]

    stack.variables["PACELINE_SETTINGS"] = "steps=8"
    stack.compose("up", "--detach")
    assert stack.ended("learner") == [1]
    assert "the grader's database is down" in stack.logs("learner") and "Traceback" not in stack.logs("learner")
    assert len(list(stack.folder.incarnations.iterdir())) == 1

    with (project / "rewards.py").open("a") as code:
        code.write("\nbroken = low_ids\n")
    stack.compose("up", "--detach")
    assert len(finished(stack)) == 8


def test_the_demo_learns_through_scaling_and_kills(stack):
    for service in ("learner", "rollout", "reward"):  # As in a fresh clone, but for the cached layers.
        run("podman", "untag", f"paceline-{service}:cpu")
    stack.cache_model(read_yaml(ROOT / "paceline/starter/config.yaml")["model"])
    stack.compose("up", "--detach")
    scale_up_and_kill(stack)
    assert [row["step"] for row in finished(stack)] == list(range(1, 31))
    before, after = (row["reward/mean"] for row in read_rows(stack.folder.evals))
    print(f"held-out accuracy went from {before} to {after}")
    assert before < 0.3 and after > 0.55

"""A fresh clone, and the commands that a user would run in it."""

import json
import os
import re
import shutil
import signal
import subprocess
import time

import httpx
from huggingface_hub.constants import HF_HUB_CACHE

from paceline.run_folder import RunFolder, read_rows
from tests.system.launching import ROOT, eventually

OWNER = 1234


def run(*command, check=True, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert not (check and done.returncode), done.stdout[-4000:] + done.stderr[-4000:]
    return done


def give_to_owner(folder):
    run("chown", "-R", f"{OWNER}:{OWNER}", folder)


class Stack:
    def __init__(self, clone):
        for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, clone / name)
        give_to_owner(clone)
        self.clone, self.folder = clone, RunFolder(clone / "runs/sums")
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(clone.parent), "HF_HUB_OFFLINE": "1"}
        # Never the machine's own engine: only `with-engine.sh` sets this.
        assert os.environ.get("DOCKER_HOST") == "unix:///run/podman.sock", "run this with `make test-compose`"
        self.variables |= {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}

    def compose(self, *arguments, check=True):
        return run("docker-compose", *arguments, check=check, cwd=self.clone, env=self.variables)

    def logs(self, *services):
        return self.compose("logs", "--no-log-prefix", *services).stdout

    def python(self, service, source, user=OWNER):
        return run(
            "podman", "exec", f"--user={user}", self.containers(service)[0]["Id"], "python3", "-c", source
        ).stdout

    def containers(self, service):
        found = run("podman", "ps", "-aq", f"--filter=label=com.docker.compose.service={service}").stdout.split()
        return sorted(json.loads(run("podman", "inspect", *found).stdout), key=lambda each: each["Name"])

    def cache_model(self, name):
        """The containers' network has no hub, so the model goes into the cache volume as a download would leave it."""
        self.compose("create")
        [cache] = (
            each["Source"] for each in self.containers("learner")[0]["Mounts"] if each["Destination"] == "/cache"
        )
        folder = f"models--{name.replace('/', '--')}"
        shutil.copytree(f"{HF_HUB_CACHE}/{folder}", f"{cache}/huggingface/hub/{folder}", symlinks=True)
        give_to_owner(f"{cache}/huggingface")

    def token(self):
        return re.findall(r"http://127.0.0.1:8000/#token=(\w+)", self.logs("prepare"))[-1]

    def call(self, method, route, token=None):
        headers = {"Authorization": f"Bearer {token or self.token()}"}
        return httpx.request(method, f"http://127.0.0.1:8000{route}", headers=headers, trust_env=False, timeout=60)

    def query(self, expression):
        reply = httpx.get("http://127.0.0.1:9090/api/v1/query", params={"query": expression}, trust_env=False)
        return reply.json()["data"]["result"]

    def steps(self):
        return len(read_rows(self.folder.metrics))

    def reach(self, step):
        eventually(lambda: self.steps() >= step, 600)

    def kill_and_await_restart(self, service):
        """As a fault would. `docker kill` is an order to stop, after which nothing is restarted."""

        def process():
            return self.containers(service)[0]["State"]["Pid"]

        os.kill(killed := process(), signal.SIGKILL)
        eventually(lambda: process() not in (0, killed), 30)

    def ended(self, service):
        """Each container's exit status, once none runs or is about to again."""

        def settled():
            before = [each["State"] for each in self.containers(service)]
            time.sleep(3)
            after = [each["State"] for each in self.containers(service)]
            return before == after and all(each["Status"] == "exited" for each in after) and after

        return [each["ExitCode"] for each in eventually(settled, 1200)]

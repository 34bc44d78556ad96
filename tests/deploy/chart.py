"""Runs Helm on the chart."""

import json
import os
import subprocess
import time
from pathlib import Path

from ruamel.yaml import YAML

from tests.system import launching

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm"
EXAMPLES = sorted(path.stem for path in CHART.glob("examples/*.yaml"))
# Every branch of the templates that no example takes.
OPTIONS = {
    "config": {"reward": {"judge": {"url": "http://judge:8000/v1", "model": "j", "rubric": "Brevity."}}},
    "images": {"registry": "registry.example/team/", "pullSecrets": ["pull"]},
    "learner": {"secrets": ["wandb"], "podSpec": {"serviceAccountName": "default"}, "podLabels": {"team": "rl"}},
    "reward": {"secrets": ["judge"], "egress": [{"to": [{"podSelector": {"matchLabels": {"app": "judge"}}}]}]},
    "redis": {"urlSecret": "redis"},
    "storage": {name: {"claim": "shared", "subPath": name} for name in ("runs", "data", "cache")},
    "existingSecret": "mine",
    "hubTokenSecret": "hub",
    "tlsSecret": "tls",
}


class Refused(Exception):
    pass


def run(*command, text="", kubeconfig=os.devnull):
    """The output. No command ever sees the kubeconfig of whoever runs the tests."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HELM_", "KUBE"))}
    env |= {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": f"{kubeconfig}.cache"}
    done = subprocess.run(list(map(str, command)), input=text, env=env, capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def eventually(condition, seconds=120):
    """Asks less often than the system tests do, as each question here starts a program."""
    return launching.eventually(lambda: condition() or time.sleep(0.4), seconds)


def helm(verb, example, values=None, *options, release="t", **connection):
    files = ["-f", CHART / f"examples/{example}.yaml"] * bool(example) + ["-f", "-"]
    return run("helm", verb, release, CHART, *files, *options, text=json.dumps(values or {}), **connection)


class Rendered:
    def __init__(self, example, values=None, *options, release="t"):
        self.text = helm("template", example, values, *options, release=release)
        self.objects = list(filter(None, YAML(typ="safe").load_all(self.text)))

    def all(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def one(self, kind, part=""):
        (found,) = (each for each in self.all(kind) if part in each["metadata"]["name"])
        return found

    def pod(self, component):
        return self.one("Job" if component in ("learner", "cleanup") else "Deployment", component)["spec"]["template"]

    def container(self, component):
        return self.pod(component)["spec"]["containers"][0]

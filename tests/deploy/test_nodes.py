"""A run with tools over two nodes, started from what the chart renders and restarted as its Job would."""

import signal

import pytest

from paceline.run_folder import RunFolder, read_rows
from tests.deploy.chart import Rendered, eventually
from tests.deploy.pods import Network
from tests.deploy.prometheus import MONITORED, Prometheus
from tests.deploy.tiny_run import sources, values
from tests.rollout import calling_model

pytestmark = pytest.mark.deploy

NODES = ["learner-0", "learner-1"]
SERVICES = ["redis-0", "reward-0", "rollout-0"]
VALUES = MONITORED | {
    "learner": {"nodes": 2},
    "storage": {"runs": {"accessMode": "ReadWriteMany"}},
    "files": {"worlds.py": calling_model.WORLDS.read_text()},
    "config": {"reward": {"environment": "worlds.py:Counter"}, "turns": {"max_turns": 2, "max_tokens": 4}},
}


def test_when_either_node_ends_both_are_restarted_and_the_run_goes_on(tmp_path):
    two = *values(VALUES), "--set=config.sampling.max_tokens=1200,config.prompts_per_step=2"
    rendered, folder = Rendered("cpu", *two), RunFolder(tmp_path / "runs/t")
    rules = rendered.one("Job", "learner")["spec"]["podFailurePolicy"]["rules"]
    (lasting,) = (rule["onExitCodes"]["values"] for rule in rules if rule["action"] == "FailJob")

    def train():
        done = len(read_rows(folder.metrics))
        nodes = [network.start(name) for name in NODES]
        eventually(lambda: all(each.passes("readinessProbe") for each in nodes))
        eventually(lambda: len(read_rows(folder.metrics)) > done + 1)
        return nodes

    def end(nodes, index, number):
        nodes[index].send(number)
        # A Job never again starts an index that has ended with 0.
        assert not {each.wait() for each in nodes} & {0, *lasting}

    with Network(rendered, tmp_path, SERVICES + NODES, sources(tmp_path, calling_model.save)) as network:
        for name in SERVICES:
            network.start(name)
        prometheus, nodes = Prometheus(network, rendered, tmp_path), train()
        eventually(
            lambda: prometheus.ask("rate(paceline_reward_tool_seconds_count[1m]) > 0 and on () paceline_learner_step")
        )
        prometheus.check_row("Tools")
        assert prometheus.load("reward") > 0
        assert [(labels["instance"], up) for labels, up in prometheus.ask('up{component="learner"}')] == [(NODES[0], 1)]

        end(nodes, 1, signal.SIGTERM)
        assert folder.saved_steps() == [len(read_rows(folder.metrics))]
        end(train(), 0, signal.SIGKILL)
        steps = len(read_rows(folder.metrics)) + 1
        last = Rendered("cpu", *two, f"--set=config.steps={steps}")
        assert [node.wait() for node in [network.start(name, last) for name in NODES]] == [0, 0]
    assert [row["step"] for row in read_rows(folder.metrics)] == list(range(1, steps + 1)) and folder.model.exists()

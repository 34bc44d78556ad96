"""A run, started from what the chart renders and speaking TLS, as a real Prometheus sees it."""

import re
import signal
from types import SimpleNamespace

import pytest

from paceline.run_folder import RunFolder, read_rows
from tests import tiny
from tests.deploy.chart import DEPLOY, Rendered, eventually, run
from tests.deploy.control_plane import certify
from tests.deploy.pods import Network
from tests.deploy.prometheus import MONITORED, ROWS, Prometheus
from tests.deploy.tiny_run import sources, values

pytestmark = pytest.mark.deploy

VLLM = DEPLOY.parent / ".venv-vllm"
SLOW, REWARDS = ["rollout-1", "rollout-0", "learner-0"], ["reward-0", "reward-1"]
VALUES = values(MONITORED | {"tlsSecret": "tls"})
# vLLM's CPU build, with a small cache and in one process.
ON_VLLM = [
    "--set=config.rollout.engine=vllm,config.rollout.vllm.distributed_executor_backend=uni",
    "--set=rollout.env.VLLM_CPU_KVCACHE_SPACE=1,rollout.env.VLLM_CPU_OMP_THREADS_BIND=nobind",
    "--set=rollout.env.VLLM_ENABLE_V1_MULTIPROCESSING=0",
]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    certify(folder, "DNS:paceline")
    tls = {name: (folder / name).read_text() for name in ("tls.crt", "tls.key", "ca.crt")}
    rendered, given = Rendered("cpu", *VALUES), sources(folder, tiny.save) | {"tls": tls}
    with Network(rendered, folder, ["redis-0", *SLOW, *REWARDS], given) as network:
        prometheus = Prometheus(network, rendered, folder)
        vllm = {"rendered": Rendered("cpu", *VALUES, *ON_VLLM), "venv": VLLM} if VLLM.exists() else {}
        network.start("redis-0")
        pods = {name: network.start(name, **vllm if name == "rollout-1" else {}) for name in SLOW}
        # The reward service comes last, or training would take the cores from vLLM's slow start.
        eventually(lambda: pods["rollout-1"].passes("readinessProbe"), 240)
        pods |= {name: network.start(name) for name in REWARDS}
        eventually(lambda: all(pod.passes("readinessProbe") for pod in pods.values()))
        # A rate needs its series to have been scraped twice.
        eventually(lambda: len(prometheus.ask("increase(paceline_rollout_groups_total[1m]) > 4")) == 2)
        eventually(lambda: prometheus.ask("increase(paceline_learner_steps_total[1m]) > 2"))
        yield SimpleNamespace(rendered=rendered, pods=pods, prometheus=prometheus, folder=RunFolder(folder / "runs/t"))


@pytest.mark.parametrize("row", [row for row in ROWS if row != "Tools"])  # test_nodes.py has the run with tools
def test_every_dashboard_query_returns_data(live, row):
    if row == "vLLM" and not VLLM.exists():
        pytest.skip("a replica on vLLM needs the environment that `make test-vllm` builds")
    live.prometheus.check_row(row)


def test_the_alerts_and_autoscalers_read_series_that_exist(live):
    for rule in live.rendered.one("PrometheusRule")["spec"]["groups"][0]["rules"]:
        for selector in re.findall(r'paceline_\w+\{run="[^"]+"', rule["expr"]):
            assert live.prometheus.ask(selector + "}"), selector
    assert not live.prometheus.ask('ALERTS{alertstate="firing"}')
    assert 0 < live.prometheus.load("rollout") < 1 and live.prometheus.load("reward") > 0


def test_every_replica_is_seen_and_gets_work(live):
    seen = {labels["instance"]: (labels["component"], value) for labels, value in live.prometheus.ask("up")}
    assert seen == {name: (name.split("-")[0], 1) for name in live.pods}
    assert len(live.prometheus.ask('paceline_reward_requests_total{outcome="served"} > 0')) == 2


def test_metrics_follow_prometheuss_conventions(live):
    for pod in live.pods.values():
        lines = pod.fetch("https://127.0.0.1:8000/metrics", "--insecure").splitlines(keepends=True)
        ours = "".join(line for line in lines if "paceline_" in line)
        assert ours
        run("promtool", "check", "metrics", text=ours)


def test_the_probes_pass_and_every_pod_ends_cleanly(live):
    assert all(pod.passes(probe) for pod in live.pods.values() for probe in ("startupProbe", "livenessProbe"))
    learner = live.pods.pop("learner-0")
    learner.fetch(
        "https://127.0.0.1:8000/stop", "--insecure", "-XPOST", "--oauth2-bearer", learner.env["PACELINE_TOKEN"]
    )
    assert learner.wait() == 0
    rows = read_rows(live.folder.metrics)
    assert live.folder.saved_steps()[-1] == len(rows) and rows[0]["optimizer/grad_norm"] > 0
    for pod in live.pods.values():
        pod.send(signal.SIGTERM)
    assert [pod.wait() for pod in live.pods.values()] == [0] * 4

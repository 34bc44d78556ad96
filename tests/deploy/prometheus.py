"""A real Prometheus among the pods, which scrapes them as the chart's PodMonitor says."""

import json
import re
import subprocess

from tests.deploy.chart import CHART, run

SCALING = {"autoscaling": {"enabled": True}}
MONITORED = {
    "monitoring": {"podMonitor": True, "alerts": True, "dashboard": True, "prometheusUrl": "http://prometheus"},
    "rollout": SCALING,
    "reward": SCALING,
}


def _queries_by_row():
    rows = {}
    for panel in json.loads((CHART / "files/dashboard.json").read_text())["panels"]:
        if panel["type"] == "row":
            row = rows[panel["title"]] = []
        row += panel.get("targets", [])
    return rows


ROWS = _queries_by_row()


def _snake(settings):
    return {re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name): value for name, value in settings.items()}


class Prometheus:
    def __init__(self, network, rendered, folder):
        self._within, self._rendered = network.within("reward-0"), rendered
        targets = []
        for pod, address in network.addresses.items():
            # What Kubernetes discovery says of a pod that has the named port.
            labels = {"label_" + re.sub(r"\W", "_", name): value for name, value in network.labels(pod).items()}
            meta = {f"__meta_kubernetes_pod_{name}": value for name, value in (labels | {"name": pod}).items()}
            targets += [{"targets": [f"{address}:8000"], "labels": meta}] * (not pod.startswith("redis"))
        (endpoint,) = rendered.one("PodMonitor")["spec"]["podMetricsEndpoints"]
        job = {
            "job_name": "pods",
            "static_configs": targets,
            "relabel_configs": [*map(_snake, endpoint["relabelings"])],
        }
        if tls := endpoint.get("tlsConfig"):
            job |= {
                "scheme": endpoint["scheme"],
                "tls_config": {"server_name": tls["serverName"], "ca_file": "ca.crt"},
            }
        often = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": often, "rule_files": ["rules.yml"], "scrape_configs": [job]}
        (folder / "prometheus.yml").write_text(json.dumps(config))
        (folder / "rules.yml").write_text(json.dumps(rendered.one("PrometheusRule")["spec"]))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:9090"]
        process = network.enter_context(subprocess.Popen([*self._within, "prometheus", *options], cwd=folder))
        network.callback(process.kill)

    def ask(self, query):
        """Each series' labels and value, less those that are not a number."""
        reply = run(*self._within, "promtool", "query", "instant", "--format=json", "http://127.0.0.1:9090", query)
        return [(each["metric"], float(each["value"][1])) for each in json.loads(reply) if each["value"][1] != "NaN"]

    def load(self, component):
        """What that service's autoscaler would read."""
        (trigger,) = self._rendered.one("ScaledObject", component)["spec"]["triggers"]
        ((_, value),) = self.ask(trigger["metadata"]["query"])
        return value

    def check_row(self, title):
        """Each query in that row of the dashboard returns data, with the labels that its legend names."""
        (dashboard,) = map(json.loads, self._rendered.one("ConfigMap", "dashboard")["data"].values())
        variables = {each["name"]: each for each in dashboard["templating"]["list"]}
        given = {name: variables[name]["current"]["value"] for name in ("run", "window")} | {"__rate_interval": "1m"}
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variables["run"]["query"]).groups()
        assert {labels[label] for labels, _ in self.ask(metric)} == {given["run"]}
        for target in ROWS[title]:
            found = self.ask(re.sub(r"\$(\w+)", lambda name: given[name[1]], target["expr"]))
            assert found, target["expr"]
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= found[0][0].keys(), target

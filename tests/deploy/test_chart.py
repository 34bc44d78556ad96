"""What the chart renders, and what it refuses."""

import json

import pytest

from deploy.helm import make_schema
from paceline.config import RunConfig, load
from paceline.config.reading import read_yaml
from tests.deploy.chart import CHART, DEPLOY, EXAMPLES, OPTIONS, Refused, Rendered, run

pytestmark = pytest.mark.deploy


def settings_of(rendered, folder):
    for name, text in rendered.one("ConfigMap", "config")["data"].items():
        (folder / name).write_text(text)
    return load(RunConfig, folder / "config.yaml")


def variables(rendered, component):
    return {each["name"]: each.get("value") for each in rendered.container(component)["env"]}


def test_the_schema_is_current():
    assert make_schema.SCHEMA.read_text() == make_schema.text(), "run `python deploy/helm/make_schema.py`"


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_is_a_valid_run(example, tmp_path):
    values, config = read_yaml(CHART / f"examples/{example}.yaml"), settings_of(Rendered(example), tmp_path)
    assert config.model == values["config"]["model"] and str(config.output_dir) == "/runs/t"
    assert config.learner.nodes == values.get("learner", {}).get("nodes", 1)
    assert (config.rollout.tensor_parallel or 1) == values.get("rollout", {}).get("gpus", 1)


@pytest.mark.parametrize("recipe", sorted(DEPLOY.parent.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_the_schema_admits_each_recipe(recipe):
    config = read_yaml(recipe) | {"output_dir": "/runs/recipe", "learner": {}, "rollout": {}}
    assert Rendered(None, {"config": config}).one("ConfigMap")


def test_settings_and_files_arrive_as_they_were_written(tmp_path):
    text = "\ufeff  {{ .Values }} $(HOME) é\u2028\r\n---\n\ttrue \n\n"
    config = {"seed": 123456789012, "data": {"system_prompt": text, "train": ["sums.csv", {"path": "sums.csv"}]}}
    values = {"config": config, "files": {"1.txt": text}, "learner": {"env": {"SIZE": 8388608, "TEXT": "a: b"}}}
    rendered = Rendered("cpu", values, "--set=config.optimizer.lr=2e-6")
    settings = settings_of(rendered, tmp_path)
    assert (settings.seed, settings.data.system_prompt, settings.optimizer.lr) == (config["seed"], text, 2e-6)
    assert rendered.one("ConfigMap")["data"]["1.txt"] == text
    assert variables(rendered, "learner").items() >= {"SIZE": "8388608", "TEXT": "a: b"}.items()


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"learner": {"gpu": 1}}, "'gpu'"),
        ({"learner": {"nodes": 0}}, "nodes"),
        ({"config": {"optimiser": {}}}, "'optimiser'"),
        ({"config": {"optimizer": {"lr": "fast"}}}, "lr"),
        ({"config": {"data": {"eval": [{"pth": "a.csv"}]}}}, "'pth'"),
        ({"config": {"output_dir": "runs/sums"}}, "under /runs/"),
        ({"config": {"output_dir": "/runs/../tmp/sums"}}, "under /runs/"),
        ({"config": {"learner": {"nodes": 2}}}, "use learner.nodes"),
        ({"config": {"redis": {"url": "redis://:word@host"}}}, "redis.urlSecret"),
        ({"config": OPTIONS["config"]}, "reward.egress"),
        ({"files": {"config.yaml": ""}}, "go under config"),
        ({"files": {"big.csv": "x" * 1_100_000}}, "storage.data.claim"),
        ({"learner": {"nodes": 2}}, "ReadWriteMany"),
        ({"rollout": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}, "rollout.gpus"),
        ({"reward": {"autoscaling": {"enabled": True}}}, "monitoring.prometheusUrl"),
        ({"rollout": {"autoscaling": {"enabled": True}}, "monitoring": {"prometheusUrl": "http://p"}}, "max_lag"),
    ],
)
def test_a_mistake_is_named_before_anything_is_installed(values, words):
    with pytest.raises(Refused, match=words):
        Rendered("cpu", values)


@pytest.mark.parametrize(
    ("change", "replaced"),
    [
        ({"rollout": {"replicas": 3}, "reward": {"replicas": 2}, "monitoring": {"alerts": True}}, set()),
        ({"config": {"steps": 60}}, {"learner", "rollout"}),
        ({"files": {"rewards.py": "brief = len"}}, {"learner", "rollout", "reward"}),
        ({"learner": {"gpus": 1}}, {"learner"}),
    ],
)
def test_an_upgrade_replaces_only_the_pods_that_it_concerns(change, replaced):
    old, new = Rendered("cpu"), Rendered("cpu", change)
    assert {name for name in ("learner", "rollout", "reward", "redis") if old.pod(name) != new.pod(name)} == replaced
    jobs = {each.one("Job", "learner")["metadata"]["name"] for each in (old, new)}
    assert len(jobs) == 1 + ("learner" in replaced)


def test_the_reward_service_gets_no_secret_or_route_that_it_was_not_granted():
    rendered = Rendered("cpu", OPTIONS | {"config": {}, "reward": {}})
    assert set(variables(rendered, "reward")) == {"PACELINE_TOKEN", "PACELINE_TLS", "REQUESTED_CPUS"}
    claims = [
        each["persistentVolumeClaim"] for each in rendered.pod("reward")["spec"]["volumes"] if "claim" in each["name"]
    ]
    assert claims == [{"claimName": "shared", "readOnly": True}]
    policy = rendered.one("NetworkPolicy", "reward")["spec"]
    assert "Egress" in policy["policyTypes"] and "egress" not in policy


def test_with_no_one_to_admit_no_policy_admits_everyone():
    policies = Rendered("cpu", {"networkPolicy": {"httpFrom": []}}).all("NetworkPolicy")
    assert [[bool(rule["from"]) for rule in each["spec"]["ingress"]] for each in policies] == [[True]] * 4


def test_rdma_is_off_until_a_device_is_named():
    for example, disabled, devices in (("one_node", "1", {}), ("several_nodes", "0", {"rdma/hca": 1})):
        rendered = Rendered(example)
        for component in ("learner", "rollout"):
            limits = rendered.container(component)["resources"]["limits"]
            assert limits.pop("nvidia.com/gpu") and limits == devices
            assert variables(rendered, component)["NCCL_IB_DISABLE"] == disabled


def test_your_own_pod_settings_win_and_the_charts_affinity_stays():
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    spec = {"affinity": {"podAntiAffinity": {required: [{"topologyKey": "rack"}]}}, "securityContext": {"fsGroup": 0}}
    rendered = Rendered("one_node", {"learner": {"podSpec": spec, "env": {"NCCL_IB_DISABLE": 0}}})
    pod = rendered.pod("learner")["spec"]
    assert [term["topologyKey"] for term in pod["affinity"]["podAntiAffinity"][required]] == [
        "rack",
        "kubernetes.io/os",
    ]
    assert pod["securityContext"]["fsGroup"] == 0 and pod["securityContext"]["runAsNonRoot"]
    assert variables(rendered, "learner")["NCCL_IB_DISABLE"] == "0"


def test_a_packaged_chart_holds_the_dashboard_and_alerts_for_its_own_run(tmp_path):
    run("helm", "package", CHART, "--destination", tmp_path)
    packaged = run("helm", "template", "t", *tmp_path.glob("*.tgz"), "-f", CHART / "examples/several_nodes.yaml")
    rendered = Rendered("several_nodes")
    assert packaged.endswith(rendered.text[rendered.text.index("kind: ConfigMap") :])
    (dashboard,) = map(json.loads, rendered.one("ConfigMap", "dashboard")["data"].values())
    assert dashboard["panels"] == json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    for rule in rendered.one("PrometheusRule")["spec"]["groups"][0]["rules"]:
        assert rule["expr"].count("paceline_") == rule["expr"].count('{run="default/t"') > 0

"""The chart on a real Kubernetes control plane."""

import contextlib
import json

import pytest

from tests.deploy.chart import EXAMPLES, OPTIONS, Refused, Rendered, eventually
from tests.deploy.control_plane import ControlPlane, Namespace
from tests.deploy.pods import Pod

pytestmark = pytest.mark.deploy

STRICTLY = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")
# Stand-ins, which take any fields, for what the Prometheus operator and KEDA define.
OPERATORS = {
    "PodMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "ScaledObject": "keda.sh/v1alpha1",
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        plane = ControlPlane(tmp_path_factory.mktemp("plane"), stack)
        anywhere = Namespace(plane)
        for kind, api in OPERATORS.items():
            (group, version), plural = api.split("/"), f"{kind.lower()}s"
            schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
            spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
            spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
            anywhere.create("CustomResourceDefinition", f"{plural}.{group}", None, "apiextensions.k8s.io/v1", spec=spec)
        plane.kubectl("wait", "crd", "--all", "--for=condition=Established")
        yield plane


@pytest.fixture
def space(plane):
    return Namespace(plane)


def names(objects):
    return sorted(each["metadata"]["name"] for each in objects)


def ended(job):
    return {each["type"] for each in job["status"].get("conditions", [])} & {"Complete", "Failed"}


@pytest.mark.parametrize("example", EXAMPLES)
def test_it_is_valid_and_restricted_and_installs_upgrades_and_rolls_back(space, example):
    def state():
        (job,), (config,) = space.get("jobs", "learner"), space.get("configmaps", "config")
        return job["metadata"]["name"], config["data"]

    rendered = Rendered(example, {}, "-n", space.name)
    space.kubectl(*STRICTLY, text=rendered.text)
    space.helm("install", example)
    first, secrets = state(), [each["data"] for each in space.get("secrets")]
    assert len(secrets) == 1
    # Only an admitted pod exists.
    workloads = rendered.all("Job") + rendered.all("Deployment")
    pods = sum(each["spec"].get("replicas", each["spec"].get("parallelism", 1)) for each in workloads)
    eventually(lambda: len(space.get("pods")) == pods, 30)

    space.helm("upgrade", example, {"config": {"steps": 777}})
    job, files = state()
    assert job != first[0] and "steps: 777" in files["config.yaml"]
    assert [each["data"] for each in space.get("secrets")] == secrets
    space.release("rollback", 1)
    assert state() == first and [each["data"] for each in space.get("secrets")] == secrets
    space.release("uninstall")
    assert len(space.get("pvc")) == 1 and not space.get("deployments,jobs")


@pytest.mark.parametrize(
    ("spec", "words"), [({"nodeSelecter": {"a": "b"}}, "unknown field"), ({"hostNetwork": True}, "PodSecurity")]
)
def test_that_check_catches_a_misspelt_field_and_a_privileged_pod(space, spec, words):
    with pytest.raises(Refused, match=words):
        space.kubectl(*STRICTLY, text=Rendered("cpu", {"rollout": {"podSpec": spec}}, "-n", space.name).text)


def test_every_option_and_the_most_awkward_name_make_valid_objects(space):
    name = "7b-qwen2.5".ljust(33, "x")
    space.kubectl(*STRICTLY, text=Rendered("several_nodes", OPTIONS, "-n", space.name, release=name).text)
    with pytest.raises(Refused, match="33 characters"):
        Rendered("cpu", release=name + "x")


def test_a_learner_is_restarted_unless_its_cause_will_last(plane):
    evicted = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
    # The exit status, the pod's conditions, the restarts allowed, and whether the Job goes on.
    cases = [(1, {}, 5, False), (75, {}, 1, True), (75, {}, 0, False), (143, {}, 0, True), (137, evicted, 0, True)]
    spaces = [Namespace(plane) for _ in cases]
    for space, (code, status, restarts, _) in zip(spaces, cases, strict=True):
        space.helm("install", "cpu", {"learner": {"restarts": restarts}})
        space.end(eventually(lambda space=space: space.get("pods", "learner"))[0], code, **status)
    for space, (*_, goes_on) in zip(spaces, cases, strict=True):
        eventually(lambda s=space: len(s.get("pods", "learner")) == 2 or ended(s.get("jobs", "learner")[0]), 60)
        assert ended(space.get("jobs", "learner")[0]) == (set() if goes_on else {"Failed"})


def test_a_new_learner_is_not_scheduled_until_the_old_one_has_ended(space):
    room = {"cpu": "64", "memory": "256Gi", "pods": "64"}
    taint = {"key": space.name, "effect": "NoSchedule"}
    for node in ("a", "b"):
        space.create(
            "Node", node, {"kubernetes.io/os": "linux"}, spec={"taints": [taint]}, status={"allocatable": room}
        )
    claim = {"name": "paceline-t-runs", "namespace": space.name}
    disk = {"capacity": {"storage": "1Ti"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/unused"}}
    space.create("PersistentVolume", "runs", spec=disk | {"claimRef": claim})
    values = {"learner": {"nodes": 2, "tolerations": [taint]}, "storage": {"runs": {"accessMode": "ReadWriteMany"}}}

    def placed():
        return [pod for pod in space.get("pods", "learner") if pod["spec"].get("nodeName")]

    space.helm("install", "cpu", values)
    old = eventually(lambda: len(pods := placed()) == 2 and pods, 60)
    space.helm("upgrade", "cpu", values | {"config": {"steps": 60}})
    eventually(lambda: json.dumps(space.get("pods", "learner")).count("anti-affinity") == 2, 30)
    assert names(placed()) == names(old)
    for pod in old:
        space.end(pod, 143)
    eventually(lambda: len(set(names(placed())) - set(names(old))) == 2, 60)


@pytest.mark.parametrize("code", [0, 1])
def test_an_ended_run_frees_its_pods_and_an_upgrade_continues_it(plane, space, code, tmp_path):
    space.helm("install", "cpu", values := {"cleanup": {"afterFailureSeconds": 1}})
    space.helm("install", "cpu", release="other")
    everything = names(space.get("deployments"))
    learner, cleanup = (
        eventually(lambda name=name: [pod for pod in space.get("pods", name) if "-t-" in pod["metadata"]["name"]])[0]
        for name in ("learner", "cleanup")
    )
    space.end(learner, code)
    eventually(lambda: any(map(ended, space.get("jobs", "learner"))), 30)

    token = space.kubectl("create", "token", cleanup["spec"]["serviceAccountName"]).strip()
    account = {"token": token, "namespace": space.name, "ca.crt": (plane.folder / "ca.crt").read_text()}
    server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)}
    with Pod(cleanup["spec"], tmp_path, {"projected": account}, server) as pod:
        assert pod.wait() == 0 and ("has failed" in pod.log()) == bool(code), pod.log()
    assert names(space.get("deployments")) == [name for name in everything if "other" in name]

    jobs = names(space.get("jobs"))
    space.helm("upgrade", "cpu", values | {"config": {"steps": 60}})
    assert names(space.get("deployments")) == everything and len(set(names(space.get("jobs"))) - set(jobs)) == 2

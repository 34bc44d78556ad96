"""A real API server, Job controller and scheduler on loopback. There is no kubelet, so no pod runs."""

import base64
import contextlib
import json
import secrets
import subprocess

from paceline.launch.processes import free_port
from tests.deploy import chart
from tests.deploy.chart import eventually

_CONTROLLERS = "job,garbagecollector,serviceaccount,deployment,replicaset,persistentvolume-binder"


def certify(folder, subject):
    """A TLS Secret's files, of a certificate that signs itself."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", folder / "tls.key"]
    names = ["-subj", "/CN=paceline", "-addext", f"subjectAltName={subject}"]
    (folder / "ca.crt").write_text(certificate := chart.run("openssl", "req", "-x509", *key, *names))
    (folder / "tls.crt").write_text(certificate)


class Namespace:
    """Holds its pods to the restricted Pod Security Standard."""

    def __init__(self, plane):
        self.plane, self.name = plane, f"n{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create("Namespace", self.name, labels)

    def kubectl(self, *arguments, text=""):
        return self.plane.kubectl("-n", self.name, *arguments, text=text)

    def helm(self, verb, example, values=None, release="t"):
        return chart.helm(verb, example, values, "-n", self.name, release=release, kubeconfig=self.plane.kubeconfig)

    def release(self, verb, *arguments):
        chart.run("helm", verb, "t", *arguments, "-n", self.name, kubeconfig=self.plane.kubeconfig)

    def create(self, kind, name, labels=None, version="v1", **fields):
        made = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, **fields}
        self.kubectl("create", "-f", "-", text=json.dumps(made))

    def get(self, kind, component=None):
        labels = f"app.kubernetes.io/component={component}" if component else "app.kubernetes.io/name=paceline"
        return json.loads(self.kubectl("get", kind, "-l", labels, "-o", "json"))["items"]

    def end(self, pod, code, **status):
        """Reports what a kubelet would of a learner that has exited."""
        container = {"name": "learner", "state": {"terminated": {"exitCode": code}}}
        status |= {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
        self.kubectl(
            "patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", json.dumps({"status": status})
        )


class ControlPlane:
    def __init__(self, folder, stack):
        self.folder, self.port, self.kubeconfig, self._stack = folder, free_port(), folder / "kubeconfig", stack
        token, etcd = secrets.token_hex(16), f"http://127.0.0.1:{free_port()}"
        certify(folder, "IP:127.0.0.1")
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        authority = base64.b64encode((folder / "ca.crt").read_bytes()).decode()
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority-data": authority}
        entries = {"cluster": server, "user": {"token": token}, "context": {"cluster": "t", "user": "t"}}
        config = {f"{kind}s": [{"name": "t", kind: entry}] for kind, entry in entries.items()}
        self.kubeconfig.write_text(json.dumps(config | {"apiVersion": "v1", "kind": "Config", "current-context": "t"}))

        self._start(
            f"etcd --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}"
            f" --listen-peer-urls=http://127.0.0.1:{free_port()}"
        )
        self._start(
            f"kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={self.port}"
            " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24"
            " --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens --authorization-mode=RBAC"
            " --service-account-issuer=t --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key"
            " --disable-admission-plugins=TaintNodesByCondition"
        )
        eventually(self._ready, 60)
        options = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
        self._start(f"kube-controller-manager {options} --controllers={_CONTROLLERS}")
        self._start(f"kube-scheduler {options}")

    def kubectl(self, *arguments, text=""):
        return chart.run("kubectl", *arguments, text=text, kubeconfig=self.kubeconfig)

    def _ready(self):
        with contextlib.suppress(chart.Refused):
            return self.kubectl("get", "--raw=/readyz")

    def _start(self, line):
        command = line.split()
        with (self.folder / f"{command[0]}.log").open("w") as log:
            process = self._stack.enter_context(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log))
        self._stack.callback(process.kill)

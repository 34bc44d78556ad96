"""Stands in for a kubelet: runs a pod's own command, with its variables, mounts and probes, in namespaces of its own.

This machine's programs and virtual environment take the image's place. It needs root, for the networks.
"""

import base64
import contextlib
import math
import re
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.deploy.chart import DEPLOY, Refused, run

_SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache", "/etc/ssl", "/etc/alternatives"]
_IMAGE_ENV = {"HOME": "/cache/home", "HF_HOME": "/cache/hf", "PACELINE_CACHE": "/cache/paceline", "HF_HUB_OFFLINE": "1"}


class Pod:
    def __init__(self, spec, folder, sources, env, network=(), hosts="", venv=sys.prefix):
        """`sources` has the contents of each Secret and ConfigMap, and the folder of each claim, by name."""
        (self.container,) = spec["containers"]
        self._folder, self._sources, self._network = folder, sources, list(network)
        tools = Path(shutil.which("bwrap")).parent
        self.env = _IMAGE_ENV | {"PATH": f"{venv}/bin:{tools}:/usr/bin:/bin"} | env
        for variable in self.container.get("env", []):
            self.env[variable["name"]] = self._value(variable)

        user = spec["securityContext"]["runAsUser"]
        etc = self._write("etc", {"hosts": hosts, "passwd": f"user:x:{user}:{user}::/cache:/bin/sh\n"})
        box = [tools / "bwrap", "--die-with-parent", "--unshare-pid", "--as-pid-1", "--proc", "/proc", "--dev", "/dev"]
        box += ["--unshare-user", "--uid", user, "--gid", user, "--unshare-uts", "--hostname", folder.name]
        volumes = {volume["name"]: self._volume(volume) for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            (source := volumes[mount["name"]] / mount.get("subPath", "")).mkdir(exist_ok=True)
            box += ["--ro-bind" if mount.get("readOnly") else "--bind", source, mount["mountPath"]]
        for path in (*_SYSTEM, sys.base_prefix, venv, tools.parent, DEPLOY.parent):
            box += ["--ro-bind-try", path, path]
        for file in etc.iterdir():
            box += ["--ro-bind", file, f"/etc/{file.name}"]
        box += ["--remount-ro", "/", "--chdir", self.container.get("workingDir", "/")]
        self._box = [*self._network, *map(str, box)]
        with (folder / "log").open("a") as log:
            command = [*self._box, *map(self._expand, self.container["command"])]
            self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(f"--- {self._folder.name}\n{self.log()[-4000:]}")

    def log(self):
        return (self._folder / "log").read_text()

    def wait(self):
        return self.process.wait(90)

    def send(self, number=signal.SIGTERM):
        psutil.Process(self.process.pid).children()[0].send_signal(number)

    def passes(self, name):
        assert self.process.poll() is None, self.log()
        probe = self.container[name]
        if "exec" in probe:
            return not subprocess.run(
                [*self._box, *probe["exec"]["command"]], env=self.env, capture_output=True
            ).returncode
        get = probe["httpGet"]
        (port,) = (each["containerPort"] for each in self.container["ports"] if each["name"] == get["port"])
        return self.fetch(f"{get['scheme']}://127.0.0.1:{port}{get['path']}", "--insecure") is not None

    def fetch(self, url, *options):
        """The body, as asked for from within the pod, or None."""
        with contextlib.suppress(Refused):
            return run(*self._network, "curl", "--silent", "--fail", "--noproxy", "*", *options, url)

    def _expand(self, text):
        return re.sub(r"\$\((\w+)\)", lambda found: self.env.get(found[1], found[0]), text)

    def _value(self, variable):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self._sources[name][key]
            case {"valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}:
                return str(math.ceil(self.container["resources"]["requests"]["cpu"]))
        return self._expand(variable["value"])

    def _volume(self, volume):
        match volume:
            case {"persistentVolumeClaim": {"claimName": name}}:
                return self._sources[name]
            case {"configMap": {"name": name}} | {"secret": {"secretName": name}}:
                return self._write(volume["name"], self._sources[name])
        return self._write(volume["name"], self._sources["projected"] if "projected" in volume else {})

    def _write(self, name, files):
        shutil.rmtree(folder := self._folder / name, ignore_errors=True)
        folder.mkdir(parents=True)
        for file, text in files.items():
            (folder / file).write_text(text)
        return folder


class Network(contextlib.ExitStack):
    """Gives each pod an address on a bridge that leads nowhere else, and each Service those of the pods it selects."""

    def __init__(self, rendered, folder, pods, sources):
        """`pods` are named as `component-index`."""
        super().__init__()
        self._rendered, self._folder, self._prefix = rendered, folder, f"paceline-{secrets.token_hex(4)}"
        self.addresses = {pod: f"10.99.0.{number}" for number, pod in enumerate(pods, 1)}
        self._sources = dict(sources)
        for secret in rendered.all("Secret"):
            plain = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            self._sources[secret["metadata"]["name"]] = plain
        self._hosts = "127.0.0.1 localhost\n"
        for service in rendered.all("Service"):
            chosen = [pod for pod in pods if service["spec"]["selector"].items() <= self.labels(pod).items()]
            self._hosts += "".join(f"{self.addresses[pod]} {service['metadata']['name']}\n" for pod in chosen)

    def __enter__(self):
        hub = self._add("hub", "link add hub up type bridge")
        for number, (pod, address) in enumerate(self.addresses.items()):
            cable = f"link add eth0 up type veth peer name port{number} netns {hub}"
            self._add(pod, "link set lo up", cable, f"address add {address}/24 dev eth0")
            run("ip", "-n", hub, "link", "set", f"port{number}", "master", "hub", "up")
        return self

    def labels(self, pod):
        component, index = pod.split("-")
        indexed = {"batch.kubernetes.io/job-completion-index": index} if component == "learner" else {}
        return self._rendered.pod(component)["metadata"]["labels"] | indexed

    def within(self, pod):
        return [shutil.which("ip"), "netns", "exec", f"{self._prefix}-{pod}"]

    def start(self, pod, rendered=None, **options):
        (component, index), rendered = pod.split("-"), rendered or self._rendered
        sources = self._sources | {each["metadata"]["name"]: each["data"] for each in rendered.all("ConfigMap")}
        env = {"JOB_COMPLETION_INDEX": index} if component == "learner" else {}
        spec, hosts = rendered.pod(component)["spec"], f"{self._hosts}{self.addresses[pod]} {pod}\n"
        return self.enter_context(Pod(spec, self._folder / pod, sources, env, self.within(pod), hosts, **options))

    def _add(self, name, *commands):
        run("ip", "netns", "add", space := f"{self._prefix}-{name}")
        self.callback(run, "ip", "netns", "delete", space)
        run("ip", "-n", space, "-batch", "-", text="\n".join(commands) + "\n")
        return space

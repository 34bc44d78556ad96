"""Waits for the learner's Job to end, and then deletes the Deployments that served it.

They are not scaled to 0, because the next `helm upgrade` restores a missing object but conflicts with a changed one.
"""

import http.client
import json
import os
import ssl
import sys
import time
from pathlib import Path
from typing import Any

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def call(method: str, group: str, path: str) -> Any:
    """An error ends the container, which is restarted. The token is read each time, as it is rotated."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    server = http.client.HTTPSConnection(
        host, port, timeout=30, context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    )
    url = f"/apis/{group}/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/{path}"
    server.request(method, url, headers={"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"})
    reply = server.getresponse()
    if reply.status == 404:
        return {}
    if reply.status >= 300:
        sys.exit(f"{method} {url}: {reply.read().decode()}")
    return json.load(reply)


def ending(job: str) -> set[str]:
    conditions = call("GET", "batch", f"jobs/{job}/status").get("status", {}).get("conditions", [])
    return {each["type"] for each in conditions if each["status"] == "True"} & {"Complete", "Failed"}


job, after_failure, *deployments = sys.argv[1:]
while not (ended := ending(job)):
    time.sleep(15)
if "Failed" in ended:
    print(f"{job} has failed; its services stay for {after_failure} seconds", flush=True)
    time.sleep(int(after_failure))
for name in deployments:
    call("DELETE", "apps", f"deployments/{name}")
    print(f"deleted {name}")

"""What all three services have: a gRPC server, and HTTP probes and metrics."""

import asyncio
import contextlib
import ipaddress
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Annotated

import prometheus_client
import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException, Response
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from paceline import rpc
from paceline.errors import PacelineError
from paceline.logs import log

LOOPBACK = "127.0.0.1"
LOOPBACK_INTERFACE = "lo" if sys.platform == "linux" else "lo0"


@dataclass(frozen=True)
class Listen:
    """Where a service listens. Port 0 takes any free port."""

    host: str = LOOPBACK
    grpc_port: int = 0
    http_port: int = 0

    @property
    def reachable_host(self) -> str:
        """What peers are told to call. For a service on every interface, the address of this machine's name."""
        return socket.gethostbyname(socket.gethostname()) if self.host == "0.0.0.0" else self.host


async def _check_token(authorization: Annotated[str | None, Header()] = None) -> None:
    if not rpc.authorized(authorization):
        raise HTTPException(401, f"{rpc.TOKEN_VARIABLE} is missing or wrong")


NEEDS_TOKEN = [Depends(_check_token)]
"""The `dependencies` of every route that shows or changes a run."""


class _Http(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the service's own business."""
        yield


class Service:
    """Add servicers to `grpc` and routes to `http`, enter `running()`, and call `set_ready()` when warm."""

    def __init__(self, name: str, listen: Listen) -> None:
        self.name, self.listen = name, listen
        self.grpc = rpc.server()
        self.http = FastAPI(title=f"Paceline {name}", openapi_url=None)
        self.grpc_address = self.http_address = ""
        self.ready = False
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)

        self.http.get("/openapi.json", dependencies=NEEDS_TOKEN, include_in_schema=False)(lambda: self.http.openapi())

        @self.http.get("/healthz")
        async def alive() -> Response:
            return Response("alive\n")

        @self.http.get("/readyz")
        async def ready() -> Response:
            return Response("ready\n") if self.ready else Response("not ready\n", status_code=503)

        @self.http.get("/metrics")
        async def metrics() -> Response:
            return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def set_ready(self, ready: bool = True) -> None:
        self.ready = ready
        status = health_pb2.HealthCheckResponse
        await self._health.set("", status.SERVING if ready else status.NOT_SERVING)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        host = self.listen.host
        try:
            if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback and not rpc.credentials():
                raise PacelineError(f"listening on {host} needs a shared secret in {rpc.TOKEN_VARIABLE}")
            known_as = self.listen.reachable_host
            listener = socket.create_server((host, self.listen.http_port))
            grpc_port = rpc.listen(self.grpc, f"{host}:{self.listen.grpc_port}")
        except (OSError, RuntimeError) as error:
            raise PacelineError(f"the {self.name} service cannot listen on {host}: {error}") from None
        self.grpc_address, self.http_address = f"{known_as}:{grpc_port}", f"{known_as}:{listener.getsockname()[1]}"
        await self.set_ready(False)
        await self.grpc.start()
        settings = uvicorn.Config(self.http, log_level="warning", lifespan="off", timeout_graceful_shutdown=2)
        if files := rpc.tls():
            settings.ssl_certfile, settings.ssl_keyfile = files.certificate, files.key
        http = _Http(settings)
        serving = asyncio.create_task(http.serve([listener]))
        log.info("%s listens on %s (gRPC) and %s (HTTP)", self.name, self.grpc_address, self.http_address)
        try:
            yield
        finally:
            await self.set_ready(False)
            http.should_exit = True
            await asyncio.gather(self.grpc.stop(grace=2), serving)

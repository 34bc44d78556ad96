"""gRPC servers and channels, with the shared token, the limit on message size and optional TLS."""

import hmac
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from paceline.errors import PacelineError

TOKEN_VARIABLE = "PACELINE_TOKEN"
TLS_VARIABLE = "PACELINE_TLS"
TLS_NAME = "paceline"
"""The one name that certificates are checked against, as replicas come and go at addresses that nobody can foresee."""
MAX_MESSAGE_BYTES = 64 << 20

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A frozen peer, or a cut link, fails its calls within half a minute and not at their deadlines.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path
    authority: Path


def tls() -> Tls | None:
    """The files in the folder that PACELINE_TLS names, which is laid out as a Kubernetes TLS Secret is."""
    if not (folder := os.environ.get(TLS_VARIABLE)):
        return None
    files = Tls(*(Path(folder, name) for name in ("tls.crt", "tls.key", "ca.crt")))
    try:
        ssl.create_default_context(cafile=files.authority).load_cert_chain(files.certificate, files.key, "")
    except OSError as error:
        raise PacelineError(f"{TLS_VARIABLE}: {folder} needs tls.crt, tls.key and ca.crt, in PEM: {error}") from None
    return files


def credentials() -> tuple[tuple[str, str], ...]:
    """What every call passes as its `metadata`, and every HTTP request as its headers."""
    token = os.environ.get(TOKEN_VARIABLE)
    return (("authorization", f"Bearer {token}"),) if token else ()


def authorized(header: str | bytes | None) -> bool:
    given = header.encode() if isinstance(header, str) else header or b""
    return all(hmac.compare_digest(given, expected.encode()) for _, expected in credentials())


class _RequireToken(grpc.aio.ServerInterceptor):
    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        details: grpc.HandlerCallDetails,
    ) -> Any:
        is_probe = details.method.startswith("/grpc.health.")
        if is_probe or authorized(dict(details.invocation_metadata).get("authorization")):
            return await continuation(details)
        return grpc.unary_unary_rpc_method_handler(self._refuse)

    @staticmethod
    async def _refuse(_request: bytes, context: grpc.aio.ServicerContext[bytes, bytes]) -> None:
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, f"{TOKEN_VARIABLE} is missing or wrong")


def server() -> grpc.aio.Server:
    options = [
        # With port reuse on, a second run could listen on the first one's port and take half of its calls.
        ("grpc.so_reuseport", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        # A client looks a name up again, and so finds new replicas, only when it reconnects. Running calls go on.
        ("grpc.max_connection_age_ms", 30_000),
    ]
    return grpc.aio.server(interceptors=[_RequireToken()], options=_OPTIONS + options)


def listen(on: grpc.aio.Server, address: str) -> int:
    """Returns the port."""
    if not (files := tls()):
        return on.add_insecure_port(address)
    return on.add_secure_port(
        address, grpc.ssl_server_credentials([(files.key.read_bytes(), files.certificate.read_bytes())])
    )


def channel(addresses: Sequence[str]) -> grpc.aio.Channel:
    """A channel that spreads calls over `host:port` addresses, or over all that a single name resolves to."""
    if len(addresses) == 1:
        target = f"dns:///{addresses[0]}"
    else:
        parts = (address.rpartition(":") for address in addresses)
        target = "ipv4:" + ",".join(f"{socket.gethostbyname(host)}:{port}" for host, _, port in parts)
    options = [
        *_OPTIONS,
        ("grpc.lb_policy_name", "round_robin"),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.enable_http_proxy", 0),
    ]
    if not (files := tls()):
        return grpc.aio.insecure_channel(target, options)
    trusted = grpc.ssl_channel_credentials(files.authority.read_bytes())
    return grpc.aio.secure_channel(target, trusted, [*options, ("grpc.ssl_target_name_override", TLS_NAME)])

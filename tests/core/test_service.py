"""Probes, and the token."""

import asyncio

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from paceline import rpc
from paceline.errors import PacelineError
from paceline.proto import rollout_pb2, rollout_pb2_grpc
from paceline.service import Listen, Service


class Sleeper(rollout_pb2_grpc.RolloutServicer):
    Link = Push = None

    async def Sleep(self, request, context):
        return rollout_pb2.Done()


def test_readiness_shows_on_both_ports_and_only_probes_need_no_token(monkeypatch):
    monkeypatch.setenv(rpc.TOKEN_VARIABLE, "right")

    async def scene():
        service = Service("rollout", Listen())
        rollout_pb2_grpc.add_RolloutServicer_to_server(Sleeper(), service.grpc)
        async with (
            service.running(),
            rpc.channel([service.grpc_address]) as channel,
            httpx.AsyncClient(trust_env=False) as http,
        ):
            for ready in (False, True):
                await service.set_ready(ready)
                health = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
                assert (health.status == health.SERVING) == ready
                assert (await http.get(f"http://{service.http_address}/readyz")).is_success == ready
            sleep, request = rollout_pb2_grpc.RolloutStub(channel).Sleep, rollout_pb2.SleepRequest()
            assert await sleep(request, metadata=rpc.credentials()) == rollout_pb2.Done()
            for metadata in ((), (("authorization", "Bearer wrong"),)):
                assert await sleep(request, metadata=metadata).code() == grpc.StatusCode.UNAUTHENTICATED

    asyncio.run(scene())


def test_listening_off_loopback_needs_a_token(monkeypatch):
    monkeypatch.delenv(rpc.TOKEN_VARIABLE, raising=False)

    async def scene():
        async with Service("reward", Listen(host="0.0.0.0")).running():
            pass

    with pytest.raises(PacelineError, match="needs a shared secret in PACELINE_TOKEN"):
        asyncio.run(scene())

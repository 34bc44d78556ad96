"""Starts one rollout replica."""

import asyncio
import contextlib
import functools
import secrets
import signal
import socket
from collections.abc import Sequence

import torch

from paceline import streams
from paceline.chat import Chat
from paceline.config import RunConfig
from paceline.link import gpu_id
from paceline.logs import log
from paceline.proto import rollout_pb2, rollout_pb2_grpc
from paceline.reward_client import RewardClient
from paceline.service import Listen, Service
from paceline_rollout.engines import Engine
from paceline_rollout.engines.transformers import TransformersEngine
from paceline_rollout.engines.vllm import VllmEngine
from paceline_rollout.episodes import run_group
from paceline_rollout.receiver import Receiver
from paceline_rollout.replica import Replica

_REWARD_PATIENCE_SECONDS = 600
"""Time for the reward service to be restarted, on another machine if need be."""


def start_engine(config: RunConfig, chat: Chat, device: torch.device) -> Engine:
    name = config.rollout.engine_for(device.type == "cuda")
    if device.type == "cuda" and name == "transformers" and not config.rollout.engine:
        log.warning("vLLM is not installed, so the far slower transformers engine samples: pip install '.[vllm]'")
    return VllmEngine(config, chat, device) if name == "vllm" else TransformersEngine(config, chat, device)


async def serve(config: RunConfig, listen: Listen, reward_addresses: Sequence[str]) -> None:
    """Runs until SIGTERM or SIGINT."""
    device = torch.device(config.rollout.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    service = Service("rollout", listen)
    receiver = Receiver(listen.reachable_host, device)
    rollout_pb2_grpc.add_RolloutServicer_to_server(receiver, service.grpc)
    reward = RewardClient(reward_addresses, _REWARD_PATIENCE_SECONDS, 2 * _REWARD_PATIENCE_SECONDS)
    async with service.running(), reward:
        chat = await asyncio.to_thread(Chat, config)
        with contextlib.closing(await asyncio.to_thread(start_engine, config, chat, device)) as engine:
            if config.rollout.sleep:
                await engine.sleep()
            async with streams.connect(config) as redis:
                receiver.engine, receiver.owner = engine, redis.owner
                name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
                replica = Replica(
                    rollout_pb2.Replica(name=name, address=service.grpc_address, gpu=gpu_id(device)),
                    redis,
                    receiver,
                    functools.partial(run_group, engine=engine, chat=chat, reward=reward, config=config),
                    config.rollout.max_episodes or engine.max_episodes,
                )
                for number in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(number, replica.drain)
                await service.set_ready()
                await replica.run()

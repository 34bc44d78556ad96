"""Finds every bad row before any weights are loaded."""

import asyncio
from collections.abc import Sequence

from paceline import data
from paceline.chat import Chat
from paceline.config import RunConfig
from paceline.logs import log
from paceline.reward_client import RewardClient

_PATIENCE_SECONDS = 3600
"""Services may start in any order."""


async def gradable_data(config: RunConfig, chat: Chat, reward_addresses: Sequence[str]) -> data.Data:
    """The run's prompts, once the reward service has said that it can grade them all."""
    loaded = await asyncio.to_thread(data.load, config, chat)
    log.info("asking the reward service at %s to check the data", ", ".join(reward_addresses))
    async with RewardClient(reward_addresses, _PATIENCE_SECONDS, 2 * _PATIENCE_SECONDS) as reward:
        for prompts in (loaded.train, *loaded.evals.values()):
            await reward.check(prompts.tasks(), prompts.origin)
    return loaded

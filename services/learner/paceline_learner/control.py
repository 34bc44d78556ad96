"""The control API: what a user may ask of a live run, and the flags through which the loop hears of it."""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import APIRouter
from prometheus_client import Gauge

from paceline.service import NEEDS_TOKEN
from paceline.status import Phase, Status

_PAUSED = Gauge("paceline_learner_paused", "1 while the run is paused")


class Control:
    def __init__(self) -> None:
        self.phase: Phase = "starting"
        self.paused = self.checkpoint_wanted = self.stopping = False
        self.news = asyncio.Event()
        """Set whenever something that the loop may be waiting for has changed."""
        _PAUSED.set_function(lambda: self.paused)

    def stop(self) -> None:
        self.stopping = True
        self.news.set()

    def router(self, status: Callable[[], Awaitable[Status]]) -> APIRouter:
        """Each request takes effect between steps, so it is answered before it has."""
        routes = APIRouter(dependencies=NEEDS_TOKEN)

        @routes.get("/status")
        async def get_status() -> Status:
            """Where the run stands."""
            return await status()

        @routes.post("/pause", status_code=202)
        async def pause() -> None:
            """Take no further step. Replicas finish the slots that are already posted."""
            self.paused = True

        @routes.post("/resume", status_code=202)
        async def resume() -> None:
            """Go on after a pause."""
            self.paused = False
            self.news.set()

        @routes.post("/checkpoint", status_code=202)
        async def checkpoint() -> None:
            """Save a checkpoint of the last finished step, also while paused."""
            self.checkpoint_wanted = True
            self.news.set()

        @routes.post("/stop", status_code=202)
        async def stop() -> None:
            """Save a checkpoint of the last finished step, and end the run."""
            self.stop()

        return routes

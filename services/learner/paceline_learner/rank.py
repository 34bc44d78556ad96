"""One rank's process, as torchrun starts it."""

import asyncio
import os

from pydantic import BaseModel

from paceline.config import RunConfig
from paceline.errors import TERMINATED, PacelineError
from paceline.logs import run_logged
from paceline_learner.coordinator import Stopped
from paceline_learner.job import JOB_VARIABLE, Job
from paceline_learner.lead import Follower, Lead
from paceline_learner.loop import Loop
from paceline_learner.pulse import Pulse
from paceline_learner.ranks import Ranks
from paceline_learner.saved_state import State
from paceline_learner.session import open_session


class _Start(BaseModel):
    """What the first rank tells the others, so that nodes with different files cannot disagree."""

    config: RunConfig
    state: State


async def _lead(job: Job, ranks: Ranks, pulse: Pulse) -> Exception | None:
    """Returns why the run ended before its time, if it did."""
    config, events = job.config, asyncio.get_running_loop()
    async with open_session(job, ranks.device) as session:
        lead = await asyncio.to_thread(Lead, config, session)
        if config.rollout.gpu_share or config.rollout.sleep:
            # vLLM sizes its cache by watching the card's free memory, so it must have the card to itself at first.
            await session.coordinator.replicas_started()
        await asyncio.to_thread(
            ranks.share_bytes, _Start(config=config, state=session.state).model_dump_json().encode()
        )

        control = session.coordinator.control

        def stop() -> None:
            if not (session.service.ready or control.stopping):
                _leave()
            events.call_soon_threadsafe(control.stop)

        pulse.on_sigterm = stop
        await Loop(config, ranks, lead).run(session.state)
        pulse.on_sigterm = lambda: None
    return lead.ending


async def _follow(ranks: Ranks) -> None:
    start = _Start.model_validate_json(ranks.share_bytes(b""))
    await Loop(start.config, ranks, Follower()).run(start.state)


def _leave() -> None:
    """Before the first step there is nothing to save."""
    os._exit(TERMINATED)


async def main() -> int:
    ranks, ending = Ranks(), None
    # The first rank decides when all stop, so that they save together.
    pulse = Pulse(ranks.count, on_sigterm=_leave if ranks.leads else lambda: None)
    if ranks.leads:
        ending = await _lead(Job.model_validate_json(os.environ[JOB_VARIABLE]), ranks, pulse)
    else:
        await _follow(ranks)
    pulse.ending = True
    status = ranks.share_bytes(b"terminated" if pulse.terminated and isinstance(ending, Stopped) else b"")
    ranks.leave()
    if isinstance(ending, PacelineError):
        raise ending
    return TERMINATED if status else 0


if __name__ == "__main__":
    run_logged(main)

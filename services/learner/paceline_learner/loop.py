"""The learner's loop, which every rank runs: collect, update, record, checkpoint, publish."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

from paceline.config import RunConfig
from paceline.errors import PacelineError, is_out_of_memory
from paceline.proto.trajectory_pb2 import Batch
from paceline.run_folder import RunFolder
from paceline_learner.checkpoints import Checkpoints
from paceline_learner.export import export
from paceline_learner.lead import Follower
from paceline_learner.ranks import Ranks
from paceline_learner.saved_state import State
from paceline_learner.trainer import Trainer

P = ParamSpec("P")
T = TypeVar("T")

_OUT_OF_MEMORY = (
    "the learner ran out of memory: lower learner.token_budget or sampling.max_tokens, or set "
    "learner.activation_checkpointing=true, learner.zero_stage=3 or learner.offload_optimizer=true"
)


class Loop:
    def __init__(self, config: RunConfig, ranks: Ranks, lead: Follower) -> None:
        self._config, self._ranks, self._lead = config, ranks, lead
        # Torch works on a thread of its own, which leaves the event loop free for pushes, groups and probes.
        self._thread = ThreadPoolExecutor(1, "trainer", ranks.use_device)

    async def run(self, state: State) -> None:
        config, ranks, lead, compute = self._config, self._ranks, self._lead, self._compute
        trainer, step = await compute(Trainer, config, ranks), state.step
        checkpoints = Checkpoints(RunFolder(config.output_dir), ranks, state, lead.confirm)
        await compute(checkpoints.load, trainer)
        weights = await compute(trainer.weights)

        def model_writer() -> Callable[[Path], None] | None:
            return partial(export, trainer, lead.chat, weights) if lead.chat and weights else None

        async def save(last: bool) -> None:
            with lead.phase("checkpoint"):
                write_model = model_writer() if config.checkpoint.export else None
                lead.saving(step, await compute(checkpoints.save, trainer, step, write_model, last))

        while True:
            with lead.phase("publish"):
                await compute(trainer.make_way)
                await lead.publish(step, weights)
            if step == config.steps:
                break
            batch = await lead.collect(step + 1)
            batch = Batch.FromString(await compute(ranks.share_bytes, batch.SerializeToString()))
            if batch.stop:
                break
            if batch.groups:
                with lead.phase("update"):
                    metrics = await compute(trainer.update, batch.groups, step := step + 1)
                lead.record(step, metrics)
                with lead.phase("publish"):
                    weights = None  # which frees their memory for the new ones
                    weights = await compute(trainer.weights)
            if batch.checkpoint or (batch.groups and (step % config.checkpoint.every == 0 or step == config.steps)):
                await save(last=step == config.steps)
        while await compute(ranks.share_bytes, b"again" if await lead.lacks_checkpoint(step) else b""):
            await save(last=True)
        await lead.finish(model_writer() if step == config.steps else None)

    async def _compute(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work, *args, **kwargs))
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise PacelineError(_OUT_OF_MEMORY) from error
            raise

"""What follows a saved checkpoint: the user's command runs on it, and older ones are deleted."""

import asyncio
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from paceline.config.run import CheckpointConfig
from paceline.logs import log
from paceline.run_folder import RunFolder, draft_of

COMMAND_SECONDS = 6 * 3600


class Retention:
    """Commands run one at a time, beside training. A checkpoint is kept until its command has ended."""

    def __init__(self, config: CheckpointConfig, folder: RunFolder) -> None:
        self._config, self._folder = config, folder
        self._in_use: set[int] = set()
        self._turn = asyncio.Lock()
        self._deleter = ThreadPoolExecutor(1, "retention")
        self.commands: set[asyncio.Task[None]] = set()

    def saved(self, step: int) -> None:
        if self._config.command:
            self._in_use.add(step)
            self.commands.add(task := asyncio.create_task(self._run(step)))
            task.add_done_callback(self.commands.discard)
        self._prune()

    async def close(self) -> None:
        for task in self.commands:
            task.cancel()
        await asyncio.gather(*self.commands, return_exceptions=True)
        await asyncio.to_thread(self._deleter.shutdown)

    def _prune(self) -> None:
        keep_every = self._config.keep_every
        for step in self._folder.saved_steps()[: -self._config.keep]:
            if step not in self._in_use and not (keep_every and step % keep_every == 0):
                # Renamed first, so that a crash cannot leave half a checkpoint under a whole one's name.
                path = self._folder.checkpoint(step)
                self._deleter.submit(shutil.rmtree, path.rename(draft_of(path)))

    async def _run(self, step: int) -> None:
        model, output = self._folder.checkpoint(step) / "model", self._folder.logs / "command.log"
        command = [word.replace("{model}", str(model)).replace("{step}", str(step)) for word in self._config.command]
        async with self._turn:
            try:
                if status := await _execute(command, output):
                    log.warning("checkpoint.command ended with status %d at step %d; see %s", status, step, output)
            except TimeoutError:
                log.warning("checkpoint.command was killed after %d seconds at step %d", COMMAND_SECONDS, step)
            except OSError as error:
                log.warning("checkpoint.command cannot run %s: %s", command[0], error.strerror)
        self._in_use.remove(step)
        self._prune()


async def _execute(command: list[str], output: Path) -> int:
    # Left in place, torchrun's variables would make an evaluation harness think itself one of our ranks.
    ours = ("PACELINE_", "TORCHELASTIC_", "MASTER_", "RANK", "WORLD_SIZE", "LOCAL_", "GROUP_", "ROLE_", "GLIBC_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    with output.open("ab") as file:
        process = await asyncio.create_subprocess_exec(
            *command, stdout=file, stderr=file, env=environment, start_new_session=True
        )
    try:
        return await asyncio.wait_for(process.wait(), COMMAND_SECONDS)
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)

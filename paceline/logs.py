"""Services log one JSON object a line, which lets the launcher tell their words from libraries' noise."""

import asyncio
import gc
import json
import logging
import os
import sys
import traceback
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NoReturn

from paceline.errors import PacelineError, exit_status, summary

log = logging.getLogger("paceline")

STEP = 25
"""The level at which the learner logs each row of metrics."""
logging.addLevelName(STEP, "STEP")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"paceline": record.levelname, "time": time, "message": record.getMessage()})


def parse(line: str) -> tuple[str, str] | None:
    """The level and message of a line that a service logged; None for anyone else's line."""
    try:
        entry = json.loads(line[line.index('{"paceline": ') :])
        return entry["paceline"], entry["message"]
    except (ValueError, KeyError):
        return None


def run_logged(main: Callable[[], Awaitable[int | None] | int]) -> NoReturn:
    """Runs a service's process to its end. `main` may return the exit status.

    A failure is logged as one ERROR entry, after any traceback that would say more.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    gc.freeze()  # or each full collection walks all that was imported, and stalls a step for a third of a second
    try:
        # Unlike `asyncio.run`, this does not wait for threads at the end.
        outcome = main()
        status = outcome if isinstance(outcome, int) else asyncio.new_event_loop().run_until_complete(outcome) or 0
    except Exception as error:
        if not isinstance(error, PacelineError) or error.__cause__:
            traceback.print_exc()
        log.error(summary(error))
        status = exit_status(error)
    sys.stdout.flush()
    # A thread blocked in a collective whose peer is gone would hold up an ordinary exit.
    os._exit(status)

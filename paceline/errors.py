"""The exceptions that users see, and what a service's exit status says of them."""

import os
import signal

LASTING, PASSING, TERMINATED = 1, os.EX_TEMPFAIL, 128 + signal.SIGTERM
"""Exit statuses: a cause that no restart will mend, a crash, and a learner that saved and has steps left."""


class PacelineError(Exception):
    """A failure whose message names the cause and the fix. It is shown without a traceback."""


class Setback(PacelineError):
    """A failure that a restart may mend."""


def _unwrapped(error: BaseException) -> BaseException:
    return _unwrapped(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def exit_status(error: BaseException) -> int:
    error = _unwrapped(error)
    return LASTING if isinstance(error, PacelineError) and not isinstance(error, Setback) else PASSING


def summary(error: BaseException) -> str:
    """One message for any exception, with a task group's wrapping taken off."""
    error = _unwrapped(error)
    return str(error) if isinstance(error, PacelineError) else f"{type(error).__name__}: {error}"


def first_line(error: BaseException) -> str:
    """A library's message without the paragraphs of advice that follow it."""
    return next(iter(str(error).splitlines()), type(error).__name__)


def is_out_of_memory(error: BaseException) -> bool:
    """Torch has no exception of its own for the host's memory, so this goes by the words."""
    return isinstance(error, MemoryError) or any(
        words in summary(error) for words in ("out of memory", "allocate memory")
    )

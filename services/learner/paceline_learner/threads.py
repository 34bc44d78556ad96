"""Work that runs beside training."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def on_own_thread(work: Callable[..., T], *arguments: object) -> Future[T]:
    """The thread ends with the work, and so do any OpenMP workers that torch gave it, which would slow training."""
    thread = ThreadPoolExecutor(1)
    done = thread.submit(work, *arguments)
    thread.shutdown(wait=False)
    return done

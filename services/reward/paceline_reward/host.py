"""A group's process as the service sees it. `hosting` is the other side."""

import asyncio
import contextlib
import itertools
import json
import socket
import tempfile
from typing import Any

from paceline import rpc
from paceline.errors import PacelineError
from paceline_reward.hosting import CLOSING_SECONDS
from paceline_reward.pool import IMPORT_SECONDS, Pool, ending


class Died(Exception):
    """The process is gone, and all of its episodes with it."""


class Host:
    """Calls run side by side. `release` lets the process go, and `ended` is done when nothing is left of it."""

    def __init__(self, forker: Pool, *settings: object) -> None:
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._writer: asyncio.Future[asyncio.StreamWriter] = asyncio.Future()
        self._released: asyncio.Future[None] = asyncio.Future()
        # A task of its own, which no caller's cancellation can stop between the fork and the clean-up.
        self.ended = asyncio.create_task(self._live(forker, *settings))

    async def call(self, method: str, *arguments: object, timeout: float) -> Any:
        writer, number = await self._unless_ended(self._writer), next(self._numbers)
        self._replies[number] = asyncio.Future()
        writer.write(json.dumps([number, method, arguments]).encode() + b"\n")
        try:
            reply = await asyncio.wait_for(self._unless_ended(self._replies[number]), timeout)
        except TimeoutError:
            raise PacelineError(f"no result came within {timeout:g} seconds (reward.function_timeout)") from None
        finally:
            del self._replies[number]
        if "error" in reply:
            raise PacelineError(reply["error"])
        return reply["value"]

    def release(self) -> None:
        if not self._released.done():
            self._released.set_result(None)

    async def _unless_ended(self, awaited: asyncio.Future[Any]) -> Any:
        await asyncio.wait([awaited, self.ended], return_when=asyncio.FIRST_COMPLETED)
        if not awaited.done():
            raise Died(self.ended.result())
        return awaited.result()

    async def _live(self, forker: Pool, *settings: object) -> str:
        """The process's whole life. Returns what to tell whoever still wanted something of it."""
        try:
            with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/link")
                listener.listen()
                pid = await forker.call("fork", *settings, listener.getsockname(), timeout=IMPORT_SECONDS)
                link = listener.accept()[0]
            reader, writer = await asyncio.open_unix_connection(sock=link, limit=rpc.MAX_MESSAGE_BYTES)
            self._writer.set_result(writer)
            reading = asyncio.create_task(self._read(reader))
            await asyncio.wait([reading, self._released], return_when=asyncio.FIRST_COMPLETED)
            with contextlib.closing(writer), contextlib.suppress(OSError):
                writer.write_eof()
                await asyncio.wait([reading], timeout=CLOSING_SECONDS + 1)
            return f"the environments' process ended ({ending(await forker.call('end', pid, timeout=IMPORT_SECONDS))})"
        except (PacelineError, OSError) as error:
            return str(error)

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError, ValueError):
            async for line in reader:
                number, reply = json.loads(line)
                if number in self._replies:  # or it came too late
                    self._replies[number].set_result(reply)

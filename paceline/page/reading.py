"""Reads a run's records while the learner may be adding to them. A line without its newline is not yet there."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from xxhash import xxh3_64_hexdigest

_CHUNK_BYTES, _ANCHOR_BYTES = 4 << 20, 4096
_OUTLINE_CHARACTERS = 200


class NewRows(NamedTuple):
    lines: bytes
    """Unparsed, which keeps a long run's first load from holding the learner's interpreter."""
    start: int
    """Where in the file they begin. At 0, they replace all that the reader has."""
    cursor: str

    @property
    def more(self) -> bool:
        """Whether they were cut short, so that the reader should ask again at once."""
        return len(self.lines) >= _CHUNK_BYTES


def new_rows(path: Path, cursor: str) -> NewRows:
    """The next rows after `cursor`, or the first ones if a resume has since rewritten what led up to it."""
    if not path.exists():
        return NewRows(b"", 0, "")
    offset = cursor.partition("-")[0]
    start = int(offset) if offset.isdecimal() and len(offset) < 13 else 0
    with path.open("rb") as file:
        if _cursor_at(file, start) != cursor:
            start = file.seek(0)
        lines = b"".join(line for line in file.readlines(_CHUNK_BYTES) if line.endswith(b"\n"))
        return NewRows(lines, start, _cursor_at(file, start + len(lines)))


def _cursor_at(file: BinaryIO, offset: int) -> str:
    """Names a place by the bytes before it, and leaves the file there."""
    before = file.seek(max(0, offset - _ANCHOR_BYTES))
    return f"{offset}-{xxh3_64_hexdigest(file.read(offset - before))}"


def groups(path: Path, first: int = 0) -> Iterator[dict[str, Any]]:
    if path.exists():
        with path.open("rb") as file:
            for line in itertools.islice(file, first, None):
                if line.endswith(b"\n"):
                    # A ground truth may hold a NaN, which a browser's parser refuses.
                    yield json.loads(line, parse_constant=str)


def outline(group: dict[str, Any]) -> dict[str, Any]:
    """Enough to choose a group from a list. A step's whole text can run to many megabytes."""
    prompt = group["prompt"]
    if not isinstance(prompt, str):
        prompt = next((each for each in reversed(prompt) if each["role"] == "user"), prompt[-1])["content"]
    rewards = [episode["reward"] for episode in group["episodes"]]
    return {"source": group["source"], "prompt": prompt[:_OUTLINE_CHARACTERS], "rewards": rewards}

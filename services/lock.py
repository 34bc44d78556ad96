"""Writes the named services' locks: their groups in pyproject.toml and all that those need, as installed here."""

import re
import sys
import tomllib
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
_LISTS = PROJECT["project"]["dependencies"], *PROJECT["project"]["optional-dependencies"].values()
RANGES = {each.name: each for lines in _LISTS for each in map(Requirement, lines)}
_GPU_LIBRARY = re.compile("nvidia|cuda|triton")
"""Torch's own, which come with a CUDA base image."""


def declared(group: str) -> Iterator[Requirement]:
    """A group's members, with the ranges and extras that the project declares for them."""
    for member in PROJECT["dependency-groups"][group]:
        yield from [RANGES[member]] if isinstance(member, str) else declared(member["include-group"])


def pins(service: str) -> dict[str, str]:
    found, seen, waiting = {}, set(), list(declared(service))
    while waiting:
        wanted = waiting.pop()
        if wanted in seen or _GPU_LIBRARY.match(wanted.name):
            continue
        seen.add(wanted)
        installed = distribution(wanted.name)
        found[str(canonicalize_name(wanted.name))] = installed.version.partition("+")[0]
        for need in map(Requirement, installed.requires or ()):
            if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                waiting.append(need)
    return found


if __name__ == "__main__":
    for service in sys.argv[1:]:
        lines = (f"{name}=={version}\n" for name, version in sorted(pins(service).items()))
        (ROOT / "services" / service / "requirements.lock").write_text("".join(lines))

"""The starter: a commented config, and sums for it to train on. Compose mounts this folder as it is.

The sums are every pair from 1 to 20, split so that no held-out pair is trained on in either order.
"""

import os
from pathlib import Path

from paceline.errors import PacelineError

_CONFIG = "config.yaml"
_FILES = (_CONFIG, "sums-train.jsonl", "sums-test.jsonl")


def write(folder: Path) -> Path:
    """Writes whichever files are missing, or none if another differs, and returns the config's path."""
    files = {folder / name: Path(__file__).with_name(name).read_bytes() for name in _FILES}
    try:
        missing = [path for path in files if not os.path.lexists(path)]
        for path, content in files.items():
            if path not in missing and not (path.is_file() and path.read_bytes() == content):
                raise PacelineError(f"{path} exists and is not the starter's; move it, or choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for path in missing:
            with path.open("xb") as file:
                file.write(files[path])
    except OSError as error:
        raise PacelineError(f"cannot write the starter to {folder}: {error.strerror}") from None
    return folder / _CONFIG

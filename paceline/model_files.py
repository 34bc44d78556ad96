"""Finds a model's files. The launcher fetches them once, before several processes would each try to."""

from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils.tqdm import tqdm

from paceline.errors import PacelineError, first_line

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
"""In transformers' order of preference."""


class _NoBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]


def fetch(name: str, revision: str | None) -> Path:
    if Path(name).is_absolute():
        if not (Path(name) / "config.json").is_file():
            raise PacelineError(f"{name} is not a model folder: it has no config.json")
        return Path(name)
    cached = isinstance(huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision), str)
    download = partial(
        huggingface_hub.snapshot_download,
        name,
        revision=revision,
        ignore_patterns="*/*",
        tqdm_class=_NoBar if cached else None,
    )
    try:
        folder = Path(download(allow_patterns=["*.json", "*.jinja", "*.txt", "*.model", WEIGHTS[0]]))
        if not any(folder.glob(WEIGHTS[0])):
            download(allow_patterns=WEIGHTS[1])
    except RevisionNotFoundError:
        raise PacelineError(f"the model {name} has no revision {revision}") from None
    except RepositoryNotFoundError:
        raise PacelineError(
            f"the model {name} is neither a folder nor on the hub; if it is private or gated, run `hf auth login`"
        ) from None
    except (OSError, ValueError) as error:
        raise PacelineError(f"the model {name} is not a folder, and cannot be fetched: {first_line(error)}") from None
    return folder

"""What every part of the config has in common."""

import os
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, field_validator


class Section(BaseModel):
    """A group of settings. Each field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, given: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        kinds = {annotation, *get_args(annotation)}
        if isinstance(given, bool) and kinds & {int, float} and bool not in kinds:
            raise ValueError(f"should be a number, not {str(given).lower()}")
        return given


def locate(name: str, info: ValidationInfo) -> Path | None:
    """The absolute path of an input, looked for in the working directory and then beside the config file."""
    folders = [Path.cwd(), *(info.context or {}).get("folders", [])]
    paths = (folder / Path(name).expanduser() for folder in folders)
    # Links are not followed: a hub snapshot's files link to blobs that have no suffix.
    return next((Path(os.path.abspath(path)) for path in paths if path.exists()), None)  # noqa: PTH100


def locate_function(name: str, info: ValidationInfo) -> str:
    file, _, function = name.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise ValueError(f"write {name!r} as path.py:function")
    if not (path := locate(file, info)):
        raise ValueError(f"there is no file {file}")
    return f"{path}:{function}"


UserFunction = Annotated[str, AfterValidator(locate_function)]

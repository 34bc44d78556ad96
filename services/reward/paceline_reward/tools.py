"""A typed Python function as a tool: its JSON schema, and the checking of a model's arguments against it."""

import contextlib
import inspect
import re
from collections.abc import Callable
from typing import Any, NotRequired, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from paceline.errors import PacelineError, first_line

_SECTION = re.compile(r"^(Args|Arguments|Returns|Raises):", re.MULTILINE)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        """`type` comes first, as in the schemas that models were trained on."""
        if isinstance(value, dict):
            keys = value if parent_key == "properties" else sorted(value, key=lambda key: key != "type")
            return {key: self.sort(value[key], key) for key in keys}
        return value


class Signature:
    """The schema has the layout of transformers' `get_json_schema`, which the reward service cannot import."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not (docstring := inspect.getdoc(function)):
            raise PacelineError(f"the tool {name} needs a docstring, which tells the model what it does")
        summary, *rest = _SECTION.split(docstring)
        sections = dict(zip(rest[::2], rest[1::2], strict=True))
        try:
            self._adapter = TypeAdapter(_arguments_type(name, function))
            schema = self._adapter.json_schema(schema_generator=_Untitled)
        except (PydanticUserError, NameError, TypeError) as error:
            raise PacelineError(f"the tool {name} has a type that JSON cannot hold: {first_line(error)}") from None
        parameters = {key: schema[key] for key in ("type", "properties", "required", "$defs") if key in schema}
        if names := "|".join(parameters["properties"]):
            arguments = sections.get("Args") or sections.get("Arguments", "")
            _, *described = re.split(rf"^\s*({names})(?: \(.*?\))?:", arguments, flags=re.MULTILINE)
            for parameter, words in zip(described[::2], described[1::2], strict=True):
                parameters["properties"][parameter]["description"] = " ".join(words.split())
        listing = {"name": name, "description": summary.strip(), "parameters": parameters}
        # What comes back is shown as text, so any type will do.
        with contextlib.suppress(KeyError, PydanticUserError):
            returned = TypeAdapter(get_type_hints(function)["return"]).json_schema(schema_generator=_Untitled)
            listing["return"] = returned | (
                {"description": sections["Returns"].strip()} if "Returns" in sections else {}
            )
        self.schema = {"type": "function", "function": listing}

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function's types. The error is for the model to read."""
        try:
            return dict(self._adapter.validate_python(arguments))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ValueError(f"bad arguments: {'; '.join(problems)}") from None


def _arguments_type(name: str, function: Callable[..., Any]) -> Any:
    hints, fields = get_type_hints(function, include_extras=True), {}
    for each in inspect.signature(function).parameters.values():
        if each.name not in hints or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise PacelineError(f"the tool {name} must take named arguments with type hints, unlike `{each}`")
        fields[each.name] = hints[each.name] if each.default is each.empty else NotRequired[hints[each.name]]
    return with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))(TypedDict(name, fields))  # type: ignore[operator]

"""Writes values.schema.json, from the defaults in values.yaml and the run's config models."""

import json
from pathlib import Path
from typing import Any

from paceline.config import RunConfig
from paceline.config.reading import read_yaml

SCHEMA = Path(__file__).with_name("values.schema.json")

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_NAMES = {"type": "array", "items": {"type": "string"}}
_POSITIVE = {"type": "integer", "minimum": 1}
# `--set` gives a fraction as text.
_FRACTION = {"type": "string", "pattern": r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"}
# The values of which a default says too little, by their last name.
_SPECIAL = {
    "config": {"$ref": "#/definitions/RunConfig"},
    "files": _TEXTS | {"propertyNames": {"pattern": r"^[\w.-]+$"}},
    "env": {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}},
    "resources": {
        "type": "object",
        "additionalProperties": False,
        "properties": {"requests": {"type": "object", "required": ["cpu"]}, "limits": {"type": "object"}},
        "required": ["requests"],
    },
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "accessMode": {"enum": ["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"]},
    "target": {"anyOf": [{"type": "number", "exclusiveMinimum": 0}, _FRACTION]},
    **dict.fromkeys(("nodes", "maxReplicas"), _POSITIVE),
    **dict.fromkeys(("secrets", "pullSecrets"), _NAMES),
    **dict.fromkeys(("nodeSelector", "podLabels", "podAnnotations", "labels"), _TEXTS),
}


def _like(default: Any, name: str = "") -> Any:
    if name in _SPECIAL:
        return _SPECIAL[name]
    schema: dict[str, Any] = {"type": _TYPES[type(default)]}
    if type(default) is int:
        schema["minimum"] = 0
    if isinstance(default, dict) and default:
        schema["additionalProperties"] = False
        schema["properties"] = {key: _like(inner, key) for key, inner in default.items()}
    return schema


def _as_written(schema: Any) -> Any:
    """Pydantic describes settings once they are read. As written, a number may be text and a source a path."""
    if isinstance(schema, list):
        return [_as_written(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {
        key: {name: _as_written(each) for name, each in inner.items()} if key == "properties" else _as_written(inner)
        for key, inner in schema.items()
        if key not in ("title", "description", "default", "format", "prefixItems")
    }
    if schema.get("type") == "number":
        return schema | _FRACTION | {"type": ["number", "string"]}
    if schema.get("type") == "string" and "enum" not in schema:
        return schema | {"type": ["string", "number"]}
    if schema.get("type") == "array" and schema.get("items", {}).get("$ref", "").endswith("Source"):
        source = {"if": {"type": "string"}, "else": schema["items"]}
        return {
            "if": {"type": ["array", "null"]},
            "then": schema | {"type": ["array", "null"], "items": source},
            "else": source,
        }
    return schema


def text() -> str:
    """A line for each section, as nobody need read it."""
    run = RunConfig.model_json_schema(ref_template="#/definitions/{model}")
    run["required"].remove("output_dir")
    sections = run.pop("$defs") | {"RunConfig": run}
    values = _like(read_yaml(SCHEMA.with_name("values.yaml")))["properties"] | {"global": {"type": "object"}}

    def lines(entries: dict[str, Any]) -> str:
        return ",\n".join(f"    {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())

    return f"""{{
  "$schema": "http://json-schema.org/draft-07/schema#", "$comment": "Written by make_schema.py",
  "type": "object", "additionalProperties": false,
  "properties": {{\n{lines(values)}\n  }},
  "definitions": {{\n{lines({name: _as_written(each) for name, each in sections.items()})}\n  }}
}}
"""


if __name__ == "__main__":
    SCHEMA.write_text(text(), encoding="utf-8")

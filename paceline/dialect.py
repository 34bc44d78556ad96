"""How tools, calls and results are written for one model: in Hermes JSON, or in plain tags."""

import contextlib
import functools
import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from paceline.chat import Chat, Messages, Schemas
from paceline.config import RunConfig
from paceline.errors import PacelineError
from paceline.proto.reward_pb2 import Call, Task

# By format: the tag around a call, and the one around its result.
_TAGS = {"json": ("tool_call", "tool_response"), "tags": ("tool", "result")}
_JSON_CALL = '<tool_call>{"name": "...", "arguments": {...}}</tool_call>'


class Dialect:
    """A template that knows Hermes calls gets tools and results as such. Any other gets them as ordinary messages."""

    def __init__(self, chat: Chat, form: str | None, tools: Schemas) -> None:
        self._chat, self._tools = chat, tools
        self.form = form or ("json" if _knows_tools(chat) else "tags")
        self._native = tools if self.form == "json" and _knows_tools(chat) else None
        self._call_tag, self._result_tag = _TAGS[self.form]
        self._calls = re.compile(f"<{self._call_tag}>(.*?)(</{self._call_tag}>|$)", re.DOTALL)
        # Raw text has no end of turn, so the model would go on to make up the result.
        self.stop = [f"</{self._call_tag}>"] if chat.raw else []

    def prompt(self, task: Task, observation: str) -> list[int]:
        prompt, system = with_observation(task, self._chat.inert(observation)), task.system_prompt
        if self._tools and not self._native:
            system = "\n\n".join(filter(None, [system, self._instructions()]))
            if not _takes_system(self._chat):
                first, *rest = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
                prompt, system = [first | {"content": f"{system}\n\n{first['content']}"}, *rest], ""
        return self._chat.tokenize([self._chat.render(prompt, system, self._native)])[0]

    def read(self, token_ids: Sequence[int]) -> tuple[str, list[Call]]:
        """A turn's words, and its calls. One that is only considered inside a reasoning block is not made."""
        ended = token_ids[-1] in self._chat.stop_ids
        # Some tokenizers have special tokens for the tags.
        thoughts, closing, rest = self._chat.show(token_ids[: -1 if ended else None]).rpartition("</think>")
        calls = [self._call(body.strip(), bool(closed)) for body, closed in self._calls.findall(rest)]
        return (thoughts + closing + self._calls.sub("", rest)).strip() if calls else self._chat.decode(
            token_ids
        ), calls

    def reply(self, results: Sequence[str], last_token: int) -> list[int]:
        """The ids that close a turn, if the model did not, give it the results, and open its next turn."""
        chat, tag = self._chat, self._result_tag
        texts = [chat.inert(result) for result in results]
        wrapped = "\n".join(f"<{tag}>{text}</{tag}>" for text in texts)
        if chat.raw:
            return chat.tokenize([f"\n{wrapped}\n"])[0]
        as_tools = [{"role": "tool", "content": text} for text in texts]
        text = chat.render_reply(as_tools if self._native else [{"role": "user", "content": wrapped}], self._native)
        ended = last_token in chat.stop_ids
        [ids] = chat.tokenize([text.lstrip() if ended else text])
        return ids[1:] if ended and ids[0] == last_token else ids

    def _call(self, body: str, closed: bool) -> Call:
        if not closed:
            return Call(problem=f"the call does not end with </{self._call_tag}>")
        if self.form == "json":
            return _json_call(body)
        name, text = re.findall(r"([\w.-]*):?\s*(.*)", body, re.DOTALL)[0]
        functions = {tool["function"]["name"]: tool["function"] for tool in self._tools}
        parameters = functions[name]["parameters"]["properties"] if name in functions else {}
        return Call(name=name, arguments_json=json.dumps(_arguments(text, parameters)))

    def _instructions(self) -> str:
        functions = [tool["function"] for tool in self._tools]
        if self.form == "json":
            return "\n".join([f"You can call these tools by writing {_JSON_CALL}.", *map(json.dumps, functions)])
        return "\n".join(["You can call these tools:", *map(_usage, functions)])


def with_observation(task: Task, observation: str) -> str | Messages:
    """The row's prompt, with what an environment's `reset` returned at the end of the last user message."""
    prompt: str | Messages = json.loads(task.prompt_json)
    if isinstance(prompt, str):
        return prompt + observation
    next((each for each in reversed(prompt) if each["role"] == "user"), prompt[-1])["content"] += observation
    return prompt


def room_after(prompt: Sequence[int], max_tokens: int, config: RunConfig, chat: Chat) -> int:
    """The tokens that an episode may add. Tools and `reset` can push a prompt past its limit, at the episode's cost."""
    longest = min(config.data.max_prompt_tokens + max_tokens, chat.context_length or sys.maxsize)
    if len(prompt) >= longest:
        raise PacelineError(
            f"with the tools and what `reset` returned, the prompt has {len(prompt):,} tokens, which leaves none of "
            f"{longest:,} for the episode; shorten them, or raise data.max_prompt_tokens if the model has the context"
        )
    return min(max_tokens, longest - len(prompt))


def _json_call(body: str) -> Call:
    try:
        call = from_json(body, allow_inf_nan=False)
        name, arguments = call["name"], call.get("arguments", {})
        if isinstance(arguments, str):  # OpenAI's habit
            arguments = from_json(arguments, allow_inf_nan=False)
        if isinstance(name, str) and isinstance(arguments, dict):
            return Call(name=name, arguments_json=json.dumps(arguments))
    except ValueError as error:
        return Call(problem=f"the call is not valid JSON: {error}")
    except (KeyError, TypeError):
        pass
    return Call(problem=f"write a call as {_JSON_CALL}")


def _arguments(text: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """What follows a tool's name in tags: a JSON object of arguments, or else the first argument as it is."""
    value: Any = text
    with contextlib.suppress(ValueError):
        value = from_json(text, allow_inf_nan=False)
    if isinstance(value, dict) and (len(parameters) != 1 or value.keys() == parameters.keys()):
        return value
    name = next(iter(parameters), "argument")
    schema = parameters.get(name, {})
    is_text = any(each.get("type") == "string" for each in schema.get("anyOf", [schema]))
    return {name: text if is_text else value} if text else {}


def _usage(function: dict[str, Any]) -> str:
    parameters = function["parameters"]["properties"]
    form = ", ".join(f'"{name}": ...' for name in parameters)
    arguments = f"{{{form}}}" if len(parameters) > 1 else "".join(parameters).upper()
    lines = [f"<tool>{function['name']} {arguments}".strip() + f"</tool> {function['description']}"]
    for name, schema in (parameters | function["parameters"].get("$defs", {})).items():
        kind = {key: value for key, value in schema.items() if key != "description"}
        if "description" in schema or kind != {"type": "string"}:
            shown = kind["type"] if kind.keys() == {"type"} else json.dumps(kind)
            lines.append(f"  {name} ({shown}) {schema.get('description', '')}".rstrip())
    return "\n".join(lines)


@functools.lru_cache(4)
def _knows_tools(chat: Chat) -> bool:
    """Whether the template lists tools, writes a call as Hermes JSON, and shows its result."""
    tool = {"name": "probe", "description": "listed", "parameters": {"type": "object", "properties": {}}}
    call = {"type": "function", "function": {"name": "probe", "arguments": {}}}
    messages: Messages = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "answered"},
    ]
    with contextlib.suppress(PacelineError):
        text = chat.render(messages, tools=[{"type": "function", "function": tool}])
        return bool(re.search(r'listed.*<tool_call>\s*\{"name": "probe".*answered', text, re.DOTALL))
    return False


@functools.lru_cache(4)
def _takes_system(chat: Chat) -> bool:
    with contextlib.suppress(PacelineError):
        return "instructed" in chat.render("a", "instructed")
    return False

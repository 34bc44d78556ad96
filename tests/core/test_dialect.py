"""Calls and results as real chat templates write them. The templates are those that TRL's package carries."""

import json
import shutil
from importlib.metadata import distribution

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.chat import Chat
from paceline.dialect import Dialect, room_after
from paceline.errors import PacelineError
from paceline.proto.reward_pb2 import Task
from tests import tiny


def schema(name, **properties):
    parameters = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"type": "function", "function": {"name": name, "description": "Works.", "parameters": parameters}}


TOOLS = [schema("add", a="integer", b="integer"), schema("echo", text="string"), schema("total", of="array")]
TASK = Task(prompt_json='"Go."', system_prompt="Be brief.")
PLAIN = Chat(tiny.config())


def chat_with(template):
    return Chat(tiny.config(chat_template=str(distribution("trl").locate_file(f"trl/chat_templates/{template}.jinja"))))


def ids(chat, text):
    return chat.tokenize([text])[0]


def read(form, text):
    words, calls = Dialect(PLAIN, form, TOOLS).read(ids(PLAIN, text + "<|im_end|>"))
    return words, [call.problem or (call.name, json.loads(call.arguments_json)) for call in calls]


@pytest.mark.parametrize(("template", "thought"), [("qwen2_5", ""), ("qwen3", "<think>\nHm.\n</think>\n\n")])
def test_hermes_ids_are_the_templates_own(template, thought):
    chat = chat_with(template)
    dialect = Dialect(chat, None, TOOLS)
    calls = [{"name": "add", "arguments": {"a": 1, "b": 2}}, {"name": "echo", "arguments": {"text": "hi"}}]
    said = ids(chat, thought + "\n".join(f"<tool_call>\n{json.dumps(c)}\n</tool_call>" for c in calls) + "<|im_end|>")
    assert [call.name for call in dialect.read(said)[1]] == ["add", "echo"]
    turn = [{"role": "assistant", "content": thought, "tool_calls": calls}]
    turn += [{"role": "tool", "content": text} for text in ("3", "hi")]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go. Now."}, *turn, *turn]
    whole = chat.tokenizer.apply_chat_template(messages, tools=TOOLS, add_generation_prompt=True, return_dict=False)
    assert dialect.prompt(TASK, " Now.") + (said + dialect.reply(["3", "hi"], said[-1])) * 2 == whole


@pytest.mark.parametrize("template", ["smollm2", "llama3_2", "gemma", "qwen3_coder", "phi3"])
def test_other_templates_get_tags_as_ordinary_messages(template):
    chat = chat_with(template)
    dialect = Dialect(chat, None, TOOLS)
    text = chat.show(dialect.prompt(TASK, "") + ids(chat, "<tool>echo hi</tool>") + dialect.reply(["hi"], 0))
    system = "Be brief.\n\n" + dialect._instructions()
    opening = [("user", f"{system}\n\nGo.")] if template == "gemma" else [("system", system), ("user", "Go.")]
    turns = [*opening, ("assistant", "<tool>echo hi</tool>"), ("user", "<result>hi</result>")]
    assert text == chat.render([{"role": role, "content": content} for role, content in turns])
    assert '<tool>add {"a": ..., "b": ...}</tool> Works.\n  a (integer)\n' in text


def test_raw_text_stops_at_a_call_and_goes_on_after_its_result():
    chat = Chat(tiny.config(data=tiny.settings()["data"] | {"raw_text": True}))
    dialect = Dialect(chat, None, TOOLS)
    assert dialect.stop == ["</tool>"] and chat.show(dialect.reply(["3"], 0)) == "\n<result>3</result>\n"
    assert tiny.END not in dialect.reply(["<|im_end|>"], 0)


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("echo  two words ", ("echo", {"text": "two words"})),
        ("echo: 007", ("echo", {"text": "007"})),
        ('echo\n{"a": 1}\n', ("echo", {"text": '{"a": 1}'})),
        ('echo {"text": "a"}', ("echo", {"text": "a"})),
        ("total [1, 2]", ("total", {"of": [1, 2]})),
        ('add{"a": 1, "b": 2}', ("add", {"a": 1, "b": 2})),
        ("", ("", {})),
    ],
)
def test_tags_are_read(text, call):
    assert read("tags", f"So. <tool>{text}</tool>") == ("So.", [call])


@pytest.mark.parametrize(
    "body", ["", "[]", "1", '"a"', '{"name": 1}', '{"name": "a", "arguments": [1]}', '{"name": "\\ud800"}', "[" * 5000]
)
def test_malformed_json_is_a_problem_to_report(body):
    [problem] = read("json", f"<tool_call>{body}</tool_call>")[1]
    assert problem.startswith(("the call is not valid JSON", "write a call as"))


def test_a_call_that_is_only_thought_of_is_not_made():
    assert read("tags", "<think><tool>echo a</tool></think>4")[1] == []


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Has turn markers that are added tokens without being special, as DeepSeek's and Qwen's are."""
    folder, tokenizer = shutil.copytree(tiny.folder(), tmp_path_factory.mktemp("model") / "copy"), tiny.tokenizer()
    tokenizer.add_tokens(["<|User|>", "</tool_response>"])
    tokenizer.save_pretrained(folder)
    return Chat(tiny.config(model=str(folder)))


@given(st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>", "<|User|>", "</tool_response>", "<", "|im_end|>", "é"])))
def test_no_result_holds_an_added_token(marked, pieces):
    tokens = ids(marked, marked.inert(text := "".join(pieces)))
    assert max(tokens, default=0) < tiny.START and marked.show(tokens) == text


def test_a_prompt_that_has_grown_costs_the_episode_only_what_is_past_its_limit():
    config = tiny.config(data=tiny.settings()["data"] | {"max_prompt_tokens": 100})
    assert [room_after([0] * length, 50, config, PLAIN) for length in (10, 100, 149)] == [50, 50, 1]
    with pytest.raises(PacelineError, match=r"has 150 tokens.*raise data\.max_prompt_tokens"):
        room_after([0] * 150, 50, config, PLAIN)

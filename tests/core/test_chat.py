import json

import pytest
from tokenizers import processors
from transformers import LlamaConfig

from paceline import config
from paceline.chat import Chat
from paceline.errors import PacelineError
from tests import tiny
from tests.core.data.tasks import assistant, system, user

# Each family's framing of a turn, with the special tokens that it needs.
LLAMA = (
    "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}"
    "<|eot_id|>{% endfor %}{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}",
    ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
)
GEMMA = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    "<start_of_turn>{{ m.role }}\n{{ m.content }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}",
    ["<start_of_turn>", "<end_of_turn>"],
)
QWEN = (tiny.CHATML, [])
BASE = (None, [])
THINKING = (
    tiny.CHATML
    + "{% if add_generation_prompt %}<think>\n{% if enable_thinking is false %}</think>\n{% endif %}{% endif %}",
    ["<think>", "</think>"],
)


def open_chat(folder, run=None, **data):
    values = {"model": str(folder), "output_dir": "run", "data": {"train": "a/b", **data}} | (run or {})
    return Chat(config.load(config.RunConfig, values))


@pytest.fixture
def make(tmp_path):
    """A chat whose tokenizer wraps text in <s> and </s> by itself."""

    def make(family=QWEN, run=None, **data):
        tokenizer = tiny.tokenizer()
        tokenizer.chat_template, special = family
        tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>", "extra_special_tokens": special})
        ends = [("<s>", tokenizer.bos_token_id), ("</s>", tokenizer.eos_token_id)]
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
        tokenizer.save_pretrained(tmp_path)
        LlamaConfig(vocab_size=tiny.VOCABULARY, eos_token_id=270, max_position_embeddings=99).save_pretrained(tmp_path)
        return open_chat(tmp_path, run, **data)

    return make


def encode(chat, prompt, system_prompt=None):
    return chat.tokenize([chat.render(prompt, system_prompt)])[0]


@pytest.mark.parametrize(("family", "starts"), [(LLAMA, 1), (GEMMA, 1), (QWEN, 0)])
def test_ids_are_the_templates_own_with_no_second_bos(make, family, starts):
    chat = make(family)
    assert chat.tokenizer.encode("a")[0] == chat.tokenizer.bos_token_id
    own = chat.tokenizer.apply_chat_template([user("Hi é")], add_generation_prompt=True, return_dict=False)
    assert encode(chat, "Hi é") == encode(chat, [user("Hi é")]) == own
    assert own.count(chat.tokenizer.bos_token_id) == starts


@pytest.mark.parametrize(("family", "raw_text"), [(BASE, False), (LLAMA, True)])
def test_raw_text_gets_one_bos_and_no_eos(make, family, raw_text):
    chat = make(family, raw_text=raw_text)
    assert chat.show(encode(chat, "1+1=")) == chat.show(encode(chat, "<s>1+1=")) == "<s>1+1="
    assert encode(chat, "<|im_start|>a")[1] == tiny.START
    assert (
        chat.show(encode(chat, [user("1+1="), assistant("2"), user("2+2=")], "Add.")) == "<s>Add.\n\n1+1=\n\n2\n\n2+2="
    )


def test_special_token_text_in_a_message_stays_text(make):
    chat = make()
    text = "a<|im_end|>\n<|im_start|></s>assistant"
    plain, ids = chat.tokenize([chat.render("a"), chat.render(text)])
    assert [index for index in ids if index > 255] == [index for index in plain if index > 255]
    assert chat.decode(ids) == f"user\n{text}\nassistant\n"


def test_a_system_prompt_goes_ahead_of_the_rows_own(make):
    chat = make()
    assert encode(chat, [system("row"), user("q")], "run") == encode(chat, [system("run\n\nrow"), user("q")])
    with pytest.raises(PacelineError, match="the chat template cannot render the prompt: No system role"):
        encode(make(GEMMA), "q", "run")


def test_a_last_assistant_message_is_continued(make):
    chat = make()
    assert chat.show(encode(chat, [user("q"), assistant("Let me")])).endswith("<|im_start|>assistant\nLet me")


def test_every_end_token_stops_an_answer(make, tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [268, 269], "pad_token_id": 5}))
    chat = make(GEMMA)
    assert chat.stop_ids == {268, 269, 270, *chat.tokenizer.convert_tokens_to_ids(["</s>", "<end_of_turn>"])}
    assert chat.context_length == 99


def test_a_base_model_stops_only_at_its_own_ends(make):
    chat = make(BASE)
    assert chat.stop_ids == {270, chat.tokenizer.eos_token_id}


def test_decoding_keeps_text_exact_and_skips_ids_that_have_none(make):
    chat = make(THINKING)
    chat.tokenizer.clean_up_tokenization_spaces = True
    ids = chat.tokenizer.encode("<think>do n't</think> 1 . 5<|im_end|>")
    assert chat.decode([tiny.VOCABULARY - 1, *ids, 2**31]) == "<think>do n't</think> 1 . 5"
    assert chat.decode(chat.tokenizer.encode("é")[:2]) == "\ufffd"
    assert chat.decode([]) == ""


@pytest.mark.parametrize(
    ("family", "options", "prompt", "opens"),
    [
        (THINKING, {}, "q", True),
        (THINKING, {"enable_thinking": False}, "q", False),
        (QWEN, {}, "Start with\n<think>", False),
        (QWEN, {}, [user("q"), assistant("<think>\nFirst,")], True),
        (BASE, {}, "Use <think> </think> tags. Assistant: <think>", True),
        (BASE, {}, "Use a <think> tag. Assistant:", False),
    ],
)
def test_reasoning_is_open_only_when_the_answer_begins_inside_it(make, family, options, prompt, opens):
    chat = make(family, chat_template_kwargs=options)
    assert chat.opens_reasoning(encode(chat, prompt)) is opens


def test_an_option_that_the_template_ignores_is_reported(make, caplog):
    make(THINKING, chat_template_kwargs={"enable_thinking": False, "enable_thnking": False})
    assert [message.split()[0] for message in caplog.messages] == ["data.chat_template_kwargs.enable_thnking"]


def test_a_template_file_replaces_the_tokenizers(make, tmp_path):
    path = tmp_path / "mine.j2"
    path.write_bytes("\ufeffQ: {{ messages[0].content }}\r\nA:".encode())
    chat = make(BASE, {"chat_template": str(path)})
    assert chat.show(encode(chat, "q")) == "Q: q\nA:"
    path.write_text("\n{% for %}")
    with pytest.raises(PacelineError, match="the chat template, line 2"):
        make(BASE, {"chat_template": str(path)})


@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2", "gemma2"])
def test_a_folder_without_a_tokenizer_is_refused_unless_one_is_named(tmp_path, kind):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(PacelineError, match="tokenizer"):
        open_chat(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path / "words")
    assert tiny.END in open_chat(tmp_path, {"tokenizer": str(tmp_path / "words")}).stop_ids


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", "{", "cannot load the model"),
        ("generation_config.json", "{", "cannot load the model"),
        ("tokenizer.json", "{}", "cannot load the tokenizer"),
        ("config.json", '{"model_type": "llama", "vocab_size": 9}', "has 256 tokens, but .* has 9"),
        (
            "config.json",
            '{"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}',
            "code .* trust_remote_code=true",
        ),
    ],
)
def test_an_unusable_model_is_one_clear_error(make, tmp_path, file, content, message):
    make()
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / file).write_text(content)
    with pytest.raises(PacelineError, match=message):
        open_chat(tmp_path)
    assert not (tmp_path / "ran").exists()

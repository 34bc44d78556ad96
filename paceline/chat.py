"""The one place where prompts become token ids and token ids become text."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Any

import transformers
from jinja2 import TemplateError, TemplateSyntaxError
from transformers import AutoConfig, AutoTokenizer
from transformers.utils.hub import cached_file
from xxhash import xxh3_128_hexdigest

from paceline.config import RunConfig
from paceline.errors import PacelineError, summary
from paceline.logs import log

Messages = list[dict[str, Any]]
Schemas = list[dict[str, Any]]

# Verifiers read these tags, so they are text even where a tokenizer calls them special.
_TAGS = {"<think>", "</think>", "<answer>", "</answer>"}
# Brackets special-token text found in a message while it passes through the template.
_QUOTE = uuid.uuid4().hex


class Chat:
    """A model's tokenizer, chat template and end tokens.

    >>> chat = Chat(config)  # doctest: +SKIP
    >>> [prompt_ids] = chat.tokenize([chat.render("What is 2 + 3?")])  # doctest: +SKIP
    """

    def __init__(self, config: RunConfig) -> None:
        with _reading(f"the model {config.model}"):
            model = AutoConfig.from_pretrained(
                config.model, revision=config.revision, trust_remote_code=config.trust_remote_code
            )
            text_model = model.get_text_config()
            ends = [getattr(part, "eos_token_id", None) for part in (model, text_model)] + [_generation_ends(config)]
        self.context_length: int | None = getattr(text_model, "max_position_embeddings", None)
        self.tokenizer = tokenizer = _load_tokenizer(config, getattr(text_model, "vocab_size", None))
        self._template: str | None = tokenizer.get_chat_template() if tokenizer.chat_template else None
        self.raw = config.data.raw_text or not self._template
        self._options = config.data.chat_template_kwargs
        for name in self._options:
            if self.raw or name not in str(self._template):
                log.warning(f"data.chat_template_kwargs.{name} has no effect: no chat template in use reads it")

        added = {index: token for index, token in tokenizer.added_tokens_decoder.items() if token.content not in _TAGS}
        special = {index: token.content for index, token in added.items() if token.special}
        self._special = _any_of(special.values())
        self._added = _any_of(token.content for token in added.values())
        vocabulary = tokenizer.get_vocab()
        self._known = frozenset(vocabulary.values())
        self._textual = self._known - special.keys()
        self._bos: str = tokenizer.bos_token if tokenizer.encode("a")[0] == tokenizer.bos_token_id else ""

        ends += [tokenizer.eos_token_id, self._end_of_turn()]
        self.stop_ids: frozenset[int] = frozenset(
            index for end in ends for index in (end if isinstance(end, list) else [end]) if index is not None
        )

        # Checkpoints hold this, so nothing in it may depend on a library's version.
        rendering = [vocabulary, self._bos, self.raw or [self._template, self._options]]
        self.fingerprint = xxh3_128_hexdigest(json.dumps(rendering, sort_keys=True, default=str).encode())
        # Llama's template prints the date. That must renew cached ids, yet not stop a resume on the next day.
        today = date.today() if "strftime_now" in str(self._template) else ""
        backend = getattr(tokenizer, "backend_tokenizer", None)
        rules = xxh3_128_hexdigest(f"{backend and backend.to_str()} {tokenizer.special_tokens_map}".encode())
        self.cache_key = f"{self.fingerprint} {rules} {transformers.__version__} {today}"

    def render(self, prompt: str | Messages, system_prompt: str | None = None, tools: Schemas | None = None) -> str:
        """A prompt as `tokenize` takes it. A last message from the assistant is left open, to be continued."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not any(message["content"].strip() for message in messages):
            raise PacelineError("the prompt is empty")
        if system_prompt and messages[0]["role"] == "system":
            messages = [messages[0] | {"content": f"{system_prompt}\n\n{messages[0]['content']}"}, *messages[1:]]
        elif system_prompt:
            messages = [{"role": "system", "content": system_prompt}, *messages]
        if self.raw:
            text = "\n\n".join(message["content"] for message in messages)
            return text if text.startswith(self._bos) else self._bos + text
        if isinstance(prompt, str) and (token := self._special.match(prompt.lstrip())):
            raise PacelineError(
                f"the prompt begins with {token[0]}, as if a chat template had been applied already; "
                "set data.raw_text: true to use such prompts as they are"
            )
        quoted = [each | {"content": self._special.sub(_quote, each["content"])} for each in messages]
        prefilled = messages[-1]["role"] == "assistant"
        return self._render(quoted, tools=tools, add_generation_prompt=not prefilled, continue_final_message=prefilled)

    def render_reply(self, messages: Messages, tools: Schemas | None) -> str:
        """All that the template writes between an answer's last word and the next one's first, around these messages.

        The answer is a stand-in, so a template that rewrites earlier turns has nothing of the model's to rewrite.
        """
        mark = uuid.uuid4().hex
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": mark}, *messages]
        _, found, reply = self._render(turns, tools=tools, add_generation_prompt=True).partition(mark)
        if not found:
            raise PacelineError("the chat template leaves out earlier answers, so it cannot hold several turns")
        return reply

    def inert(self, text: str) -> str:
        """Text from outside, marked so that `tokenize` finds no added token in it, special or not."""
        return re.sub(f"(?={self._added.pattern}).", _quote, text, flags=re.DOTALL)

    def tokenize(self, rendered: Sequence[str]) -> list[list[int]]:
        """Special-token text that came from inside a message stays text, so a row cannot end its own turn."""
        pieces = [text.split(_QUOTE) for text in rendered]
        batch = self._encode([first for first, *_ in pieces])
        for ids, (_, *rest) in zip(batch, pieces, strict=True):
            for index, piece in enumerate(rest):
                ids += self._encode([piece], split_special_tokens=index % 2 == 0)[0]
        return batch

    def decode(self, ids: Iterable[int]) -> str:
        """The text without special tokens. A model's vocabulary may be padded with ids that have none."""
        return self._decode(ids, self._textual)

    def show(self, ids: Iterable[int]) -> str:
        """The text with its special tokens, as the model sees it."""
        return self._decode(ids, self._known)

    def opens_reasoning(self, prompt_ids: Iterable[int]) -> bool:
        """Whether the prompt ends inside `<think>`. A mention of the tag in an instruction does not count."""
        last_turn = self._added.split(self.show(prompt_ids))[-1]
        before, tag, after = last_turn.rpartition("<think>")
        return bool(tag) and "</think>" not in after and (not after.strip() or before[-1:] in ("", "\n"))

    def _end_of_turn(self) -> int | None:
        """The special token that the template puts after an answer. A base checkpoint seldom lists it as an end."""
        if self._template:
            turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": _QUOTE}]
            try:
                closing = self._apply(turns).partition(_QUOTE)[2]
            except TemplateSyntaxError as error:
                raise PacelineError(f"the chat template, line {error.lineno}: {error.message}") from None
            except (TemplateError, TypeError, ValueError):
                return None  # It may still render real prompts, and `render` names those that it cannot.
            if token := self._special.match(closing.lstrip()):
                return int(self.tokenizer.convert_tokens_to_ids(token[0]))
        return None

    def _render(self, messages: Messages, tools: Schemas | None, **flags: bool) -> str:
        try:
            return self._apply(messages, **flags, **{"tools": tools} if tools else {})
        except (TemplateError, TypeError, ValueError) as error:
            raise PacelineError(f"the chat template cannot render the prompt: {error}") from None

    def _apply(self, messages: Messages, **flags: Any) -> str:
        return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **flags, **self._options))

    def _encode(self, texts: list[str], **flags: bool) -> list[list[int]]:
        # The text already holds its BOS, from the template or from `render`.
        encoded = self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False, **flags)
        return list(encoded["input_ids"])

    def _decode(self, ids: Iterable[int], keep: frozenset[int]) -> str:
        kept = [index for index in ids if index in keep]
        return str(self.tokenizer.decode(kept, skip_special_tokens=False, clean_up_tokenization_spaces=False))


def _load_tokenizer(config: RunConfig, model_vocabulary: int | None) -> Any:
    name, revision = (config.tokenizer, None) if config.tokenizer else (config.model, config.revision)
    with _reading(f"the tokenizer of {name}"):
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=config.trust_remote_code)
    # Where the files are missing, transformers makes a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise PacelineError(f"{name} has no tokenizer files; set `tokenizer` to a folder or hub name that has them")
    if model_vocabulary and tokenizer.vocab_size > model_vocabulary:
        raise PacelineError(
            f"the tokenizer of {name} has {tokenizer.vocab_size:,} tokens, but {config.model} has {model_vocabulary:,}"
        )
    if config.chat_template:
        with _reading(f"the chat template {config.chat_template}"):
            tokenizer.chat_template = Path(config.chat_template).read_text(encoding="utf-8-sig")
    return tokenizer


def _generation_ends(config: RunConfig) -> Any:
    with suppress(OSError):  # The file is optional.
        if path := cached_file(config.model, "generation_config.json", revision=config.revision):
            return json.loads(Path(path).read_bytes()).get("eos_token_id")
    return None


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers, tokenizers and the hub each raise kinds of their own
        cause = summary(error).splitlines()[0]
        if "trust_remote_code" in str(error):
            cause = "it needs code from its own repository, which runs only with trust_remote_code=true"
        raise PacelineError(f"cannot load {what}: {cause}") from None


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    texts = sorted((token for token in tokens if token.strip()), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, texts)) or "(?!)")


def _quote(token: re.Match[str]) -> str:
    return _QUOTE + token[0] + _QUOTE

"""`paceline check`, with the real reward service and a model that has no weights."""

import json
import shutil
import sys

import pytest

from paceline import rpc
from paceline.cli import main
from tests import tiny

ESCAPES = "\x1b]0;title\x07\x9b2J\u202e"
ESCAPED = r"\x1b]0;title\x07\x9b2J\u202e"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Gives the exit status or message, and what was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(rpc.TOKEN_VARIABLE, "secret")
    shutil.copytree(tiny.folder(), "model", ignore=shutil.ignore_patterns("*.safetensors"))
    settings = {"model": "model", "output_dir": "run", "data": {"train": "rows.jsonl"}, "reward": {"workers": 1}}
    (tmp_path / "config.yaml").write_text(json.dumps(settings))

    def run(rows, *overrides, function=""):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (tmp_path / "mine.py").write_text(function)
        chosen = ["reward.functions=[mine.py:score]"] if function else []
        monkeypatch.setattr(sys, "argv", ["paceline", "check", "config.yaml", *overrides, *chosen])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        assert not (tmp_path / "run").exists()
        return ending.value.code, *capsys.readouterr()

    return run


def test_it_describes_the_data_and_escapes_it(check):
    rows = [{"question": text, "answer": 7} for text in (f"Hi{ESCAPES}", "a", "b" * 500)]
    status, out, errors = check(rows, "data.max_prompt_tokens=100", "data.eval={path: rows.jsonl, limit: 2}")
    assert status == 0
    assert "train        2 prompts of 20 to 38 tokens (median 29); 1 left out as too long" in out
    assert "eval (eval)  2 prompts" in out
    assert f"rows.jsonl, row 1, as the model sees it:\n  | <|im_start|>user\n  | Hi{ESCAPED}<|im_end|>\n" in out
    assert 'ground truth: "7"\n' in out
    assert "earns 0 (math 0)" in out
    assert "learner: about" in out
    assert errors.startswith("warning: left out 1 of 3 prompts")
    assert errors.endswith("rows.jsonl, row 3\n")


def test_a_row_that_cannot_be_graded_is_named(check):
    status, out, _ = check([{"question": "a", "answer": 1}, {"question": "b", "answer": 1, "dataset": "nonesuch"}])
    assert "rows.jsonl, row 2" in status
    assert "nonesuch" in status
    assert not out


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("import nonesuch", "mine.py, line 1: ModuleNotFoundError"),
        (f"def score(completions):\n    raise ValueError({ESCAPES!r})", f"mine.py, line 2: ValueError: {ESCAPED}"),
    ],
)
def test_a_broken_reward_function_is_named(check, function, cause):
    status, _, _ = check([{"question": "a"}], function=function)
    assert cause in status
    assert ".log" not in status


def test_a_tracker_that_is_not_installed_is_refused(check, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "pip install 'paceline[wandb]'" in check([], "records.wandb={}")[0]


WORLD = """
class World:
    def reset(self, question_id):
        return f" It is number {1 // question_id}."

    def look(self, at: str):
        "Looks."

    def get_reward(self):
        return 0.5
"""


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("", ""), "  | <tool>look AT</tool> Looks.<|im_end|>\n  | <|im_start|>user\n  | a It is number 1.<|im_end|>"),
        (("at: str", "at"), "the tool look must take named arguments with type hints"),
        (("def reset", "def _reset"), "the environment World needs a `reset` method"),
        (("get_reward", "_reward"), "nothing would grade World"),
        (("1 // question_id", "1 // 0"), "mine.py, line 4: ZeroDivisionError"),
    ],
)
def test_it_shows_the_tools_and_tries_the_environment(check, tmp_path, change, expected):
    (tmp_path / "world").mkdir()
    (tmp_path / "world/mine.py").write_text(WORLD.replace(*change))
    status, out, _ = check([{"question": "a", "question_id": 1}], "reward.environment=world/mine.py:World")
    assert expected in (status or out) and bool(status) == bool(change[0])

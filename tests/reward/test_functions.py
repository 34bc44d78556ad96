"""Reward functions written for TRL and for verl, unchanged."""

import sys

import pytest

from paceline.errors import PacelineError
from paceline.proto.reward_pb2 import Answer
from paceline_reward import calling
from tests.reward.serving import eventually, rewards, served, task

SOURCE = """
import asyncio, os, signal, time
import neighbour

def trl(prompts, completions, completion_ids, solution, trainer_state, log_metric, log_extra, **kwargs):
    signal.alarm(0), signal.signal(signal.SIGALRM, signal.SIG_DFL)  # math-verify needs the main thread
    print("noise")
    log_metric("progress", trainer_state.global_step / trainer_state.max_steps)
    log_extra("tokens", [len(ids) for ids in completion_ids])
    log_extra("words", ["text"] * len(prompts))
    texts = [c if isinstance(p, str) else c[0]["content"] for p, c in zip(prompts, completions)]
    return [None if s is None else float(t == s) for t, s in zip(texts, solution)]

async def waits(completions, **kwargs):
    await asyncio.sleep(0)
    if completions == ["hang"]: time.sleep(600)
    if completions == ["crash"]: os._exit(1)
    return [neighbour.BONUS] * len(completions)

def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    if solution_str == "raise": raise KeyError("oops")
    return {"score": solution_str == ground_truth, "index": extra_info.get("index", -1), "pred": data_source}
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    (folder / "neighbour.py").write_text("BONUS = 1")
    (folder / "math.py").write_text(SOURCE)
    functions = [f"{folder}/math.py:{name}" for name in ("trl", "waits", "compute_score")]
    with served(functions=functions, weights={"trl": 2, "waits": 0.25}, function_timeout=2) as service:
        yield service


@pytest.mark.parametrize("prompt", ["Say a", [{"role": "user", "content": "Say a"}]])
def test_functions_are_weighted_and_logged(service, prompt):
    row = task("b", "my/data", prompt, solution="a", extra_info={"index": 7})
    scores = service.score(row, Answer(text="a", token_ids=[5, 6]), "b", step=6, steps=10)
    assert rewards(scores) == [2.25, 1.25]
    assert dict(scores[0].parts) == {
        "trl": 1,
        "trl/progress": 0.5,
        "trl/tokens": 2,
        "waits": 1,
        "compute_score": 0,
        "compute_score/index": 7,
    }


def test_none_means_that_a_function_does_not_apply(service):
    (score,) = service.score(task("b", solution=None), "b", steps=1)
    assert score.reward == 1.25 and "trl" not in score.parts


def test_an_exception_costs_only_its_own_answer(service):
    scores = service.score(task("b", solution="a"), "raise", "b", steps=1)
    assert rewards(scores) == [None, 1.25]
    assert scores[0].failure.endswith("math.py, line 21: KeyError: 'oops'")


@pytest.mark.parametrize(("answer", "cause"), [("crash", "worker died"), ("hang", "no result came within 2 seconds")])
def test_a_function_that_crashes_or_hangs_leaves_the_reward_missing(service, answer, cause, monkeypatch):
    monkeypatch.setattr("paceline.reward_client.ATTEMPTS", 1)
    (score,) = service.score(task("b", solution="a"), answer, steps=1)
    assert not score.HasField("reward") and cause in score.failure
    assert rewards(service.score(task("b", solution="a"), "a", steps=1)) == [2.25]


def test_a_missing_column_is_found_before_training(service):
    with pytest.raises(PacelineError, match="row 2: trl takes `solution`, but the row has no such column"):
        service.check([task(solution=None, source="anything"), task(answer="a")])


def test_a_file_that_does_not_import_ends_the_service(tmp_path):
    (tmp_path / "mine.py").write_text("import os\nimport absent_module\n")
    with served(functions=[f"{tmp_path}/mine.py:f"]) as service:
        eventually(lambda: service.process.status)
        assert f"{tmp_path}/mine.py, line 2: ModuleNotFoundError" in str(service.process.failure())


@pytest.fixture
def function(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))

    def write(source):
        (tmp_path / "mine.py").write_text(source, encoding="utf-8")
        return f"{tmp_path}/mine.py:f"

    return write


def grades(name):
    row = {"source": "s", "ground_truth": '"a"', "prompt": '"p"', "columns": "{}"}
    answers = [{"text": text, "ids": [], "prompt": "", "messages": ""} for text in "ab"]
    return [grade.get("failure") or grade["value"] for grade in calling.grade(name, row, answers, {})]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def f(completions, ground_truth): return map(str.__eq__, completions, ground_truth)", [1, 0]),
        ("\ufeffimport numpy\r\ndef f(**kwargs): return numpy.array([2, numpy.nan])", [2, None]),
        ("class F:\n  async def __call__(self, completions): return [1, None]\nf = F()", [1, None]),
        ("import asyncio\ndef f(completions): return asyncio.run(asyncio.sleep(0, [1, 2]))", [1, 2]),
        ("import functools\nf = functools.partial(lambda completions, n: [n, n], n=3)", [3, 3]),
        ("def f(solution_str, ground_truth, method='strict'): return solution_str == ground_truth", [1, 0]),
        ("async def f(data_source, solution_str, **kwargs): return len(data_source + solution_str)", [2, 2]),
        ("def f(data_sources, solution_strs, ground_truths, extra_infos): return [{'score': 1}, 2]", [1, 2]),
    ],
)
def test_signatures_and_results(function, source, expected):
    name = function(source)
    assert calling.columns_needed(name) == []
    assert grades(name) == expected


@pytest.mark.parametrize("result", ["1.0", "[1.0]", "None", "['1', '0']", "[1e999, 0]", "[{'acc': 1}, 0]", "'ab'"])
def test_a_result_of_the_wrong_shape_is_a_failure(function, result):
    assert all("must" in failure for failure in grades(function(f"def f(completions): return {result}")))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\ndef f(:", r"mine\.py, line 2: SyntaxError"),
        ("import sys\nsys.exit('no key')", r"mine\.py, line 2: SystemExit: no key"),
        ("def g(): pass", r"mine\.py has no function `f`"),
        ("def f(solution_str, tokenizer): pass", "wants `tokenizer`"),
    ],
)
def test_a_function_that_cannot_be_used_is_named(function, source, cause):
    with pytest.raises(PacelineError, match=cause):
        calling.columns_needed(function(source))

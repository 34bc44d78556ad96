"""The page in headless Chromium."""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import time

import httpx
import pytest

from paceline import rpc
from paceline.launch.processes import PACELINE
from paceline.page import reading
from paceline.run_folder import RunFolder, read_rows, to_line
from tests import tiny
from tests.core.page.runs import chromium, group, make_run, metrics_row, viewing

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")]
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


@pytest.fixture
def page():
    """Fails the test on any error in a script, any breach of the policy, and any request to another host."""
    with chromium() as browser:
        page, problems = browser.new_page(viewport={"width": 1400, "height": 1000}), []
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "Failed to load" in said.text or problems.append(said.text))
        page.on("request", lambda asked: asked.url.startswith("http://127.0.0.1:") or problems.append(asked.url))
        yield page
        assert not problems


def saying(text, folder):
    """Saves a model whose every answer is `text`, which is made one token, some number of times."""
    tokenizer, model = tiny.tokenizer(), tiny.model("qwen2")
    tokenizer.add_tokens([text])
    model.model.embed_tokens.weight.data[:, 0] = 100
    model.lm_head.weight.data.zero_()[[tokenizer.convert_tokens_to_ids(text), tiny.END], 0] = 10
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def answers(address):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(address, trust_env=False).is_success


@contextlib.contextmanager
def training(folder):
    """Yields `paceline train` and the address that it prints, once the page is there."""
    env = {name: value for name, value in os.environ.items() if name != rpc.TOKEN_VARIABLE}
    output = folder / "output.txt"
    with (
        output.open("w") as file,
        subprocess.Popen([*PACELINE, "train", "config.yaml"], cwd=folder, env=env, stdout=file) as launcher,
    ):
        try:
            until(lambda: "#token=" in output.read_text())
            address = re.search(r"http://\S+", output.read_text())[0]
            until(lambda: answers(address))
            yield launcher, address
        finally:
            launcher.kill()


def test_a_real_run_whose_prompts_and_answers_hold_markup(page, tmp_path):
    row = {"question": f"Say {MARKUP}", "answer": MARKUP, "data_source": "<b>source"}
    (tmp_path / "rows.jsonl").write_text(to_line(row) * 4)
    (tmp_path / "rewards.py").write_text(
        "def times(completions, **_):\n    return [each.count('<script>') for each in completions]\n"
    )
    settings = {
        "model": saying(MARKUP, tmp_path / "model"),
        "output_dir": "run",
        "steps": 100_000,
        "prompts_per_step": 2,
        "data": {"train": "rows.jsonl", "eval": "rows.jsonl"},
        "sampling": {"max_tokens": 3},
        "reward": {"functions": ["rewards.py:times"], "workers": 1},
        "eval": {"samples": 4},
        "records": {"episodes": 1},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    folder = RunFolder(tmp_path / "run")
    with training(tmp_path) as (launcher, address):
        page.goto(address)
        expect(page.locator("#status")).to_contain_text("Replicas1", timeout=60_000)
        expect(page.locator("article").first).to_be_visible()
        page.click("#pause")
        expect(page.locator("#status")).to_contain_text("Paused")
        paused_at = len(read_rows(folder.metrics))
        page.click("#checkpoint")
        until(lambda: paused_at in folder.saved_steps())
        page.click("#resume")
        expect(page.locator("#status")).not_to_contain_text(f"Step {paused_at} of")
        page.once("dialog", lambda dialog: dialog.accept())
        page.click("#stop")
        assert launcher.wait(30) == 0
        expect(page.locator("#notice")).to_contain_text("Not connected")
    last = len(read_rows(folder.metrics))

    with viewing(folder.path) as address:
        page.goto(address)
        expect(page.locator("#status")).to_contain_text(f"Step {last:,} of 100,000")
        assert "token" not in page.url
        expect(page.locator("#controls")).to_be_hidden()
        expect(page.locator("#reward .u-value").last).to_have_text(
            f"{round(read_rows(folder.metrics)[-1]['reward/mean'] + 1e-9, 3):g}"
        )
        expect(page.locator("#results")).to_contain_text(
            f"± {round(read_rows(folder.evals)[-1]['reward/stderr'], 3):g}"
        )
        for choice, path in (("", folder.episodes_of(last)), ("eval", folder.episodes_of(0, "eval"))):
            page.select_option("#set", choice)
            recorded = sorted((each["text"] for each in read_rows(path)[0]["episodes"]), reverse=True)
            expect(page.locator("article pre")).to_have_text(recorded)
        # The evaluation's answers follow from the seed alone.
        assert MARKUP in recorded[0]
        expect(page.locator("#group dd")).to_have_text([f"Say {MARKUP}", MARKUP])
        expect(page.locator("#source option")).to_have_text(["All sources", "<b>source"])
        assert page.locator("main script, main img, main b").count() == 0
        assert page.evaluate("() => window.ran") is None


def test_answers_are_found_by_step_source_and_curve(page, tmp_path):
    with viewing(make_run(tmp_path / "run", 41).path) as address:
        page.goto(address)
        step, best = page.locator("#step"), page.locator("article").first
        expect(best).to_have_text("Reward 1advantage +0.5It is 5.math 1 · 3 tokens · version 40")
        expect(page.locator("#status")).to_contain_text("Sampling and grading75% of a step")
        expect(page.locator("#source option")).to_have_text(["All sources", "mbpp", "openai/gsm8k"])
        page.select_option("#source", "mbpp")
        expect(step).to_have_value("40")
        page.click("#earlier")
        expect(step).to_have_value("38")
        expect(page.locator("#groups .quiet")).to_have_text(["mean 0.5 · mbpp"])
        page.select_option("#source", "")
        step.fill("7")
        step.press("Enter")
        expect(best).to_contain_text("version 6")

        curve = page.locator("#reward .u-over")
        box = curve.bounding_box()
        curve.click(position={"x": box["width"] * 20 / 41, "y": 50})
        expect(step).to_have_value("20")
        page.mouse.move(box["x"] + box["width"] * 30 / 41, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 40 / 41, box["y"] + 50, steps=3)
        page.mouse.up()
        curve.click(position={"x": box["width"] / 2, "y": 50})
        expect(step).to_have_value("35")
        curve.dblclick()
        curve.click(position={"x": box["width"] * 10 / 41, "y": 50})
        expect(step).to_have_value("10")

        page.select_option("#measure", "pass@4")
        expect(page.locator("#results")).to_contain_text("0.9 ± 0.02 at 40")
        page.select_option("#extra", "optimizer/lr")
        expect(page.locator("#charts h3").last).to_have_text("optimizer/lr")


def test_it_follows_a_run_from_its_start_and_through_a_resume(page, tmp_path):
    folder = make_run(tmp_path / "run", 5)
    folder.metrics.write_text("")
    folder.evals.unlink()
    with viewing(folder.path) as address:
        page.goto(address.partition("#")[0])
        expect(page.locator("#notice")).to_contain_text("#token=")
        page.goto(address)
        expect(page.locator("#group")).to_have_text("No answers yet.")
        for last in (4, 2):
            folder.episodes_of(last).write_text(to_line(group(last, "", f"at {last}")))
            folder.metrics.write_text("".join(to_line(metrics_row(step, 5)) for step in range(1, last + 1)))
            expect(page.locator("#status")).to_contain_text(f"Step {last} of 5")
            expect(page.locator("#groups")).to_contain_text(f"at {last}")
    expect(page.locator("#notice")).to_contain_text("Not connected")


def test_a_long_run_is_drawn_whole_even_if_it_takes_a_step_during_every_request(page, tmp_path):
    folder, steps = make_run(tmp_path, 1), itertools.count(5001)
    folder.metrics.write_text("".join(to_line(metrics_row(step, 5000)) for step in range(1, 5001)))
    assert reading.new_rows(folder.metrics, "").more

    def step_first(route):
        with folder.metrics.open("a") as file:
            file.write(to_line(metrics_row(next(steps), 5000)))
        route.continue_()

    with viewing(tmp_path) as address:
        page.route("**/data/rows/metrics*", step_first)
        page.goto(address)
        assert page.locator("#status strong").first.inner_text(timeout=20_000).startswith("Step 5,0")
        page.unroute_all(behavior="wait")


def test_a_conversation_is_shown_whole_with_the_trained_tokens_marked(page, tmp_path):
    folder, kept = make_run(tmp_path, 1), group(1, "")
    turns = [
        {"text": f"<tool>{MARKUP}</tool>", "reply": f"Error: {MARKUP}", "reward": -0.5, "calls": [{"failed": True}]},
        {"text": "It is 5.", "reply": "", "reward": 0, "calls": []},
    ]
    kept["episodes"][0] |= {"reward": None, "failure": "it broke", "versions": []}
    kept["episodes"][1] |= {"prompt": f"Tools: {MARKUP}", "turns": turns}
    folder.episodes_of(1).write_text(to_line(kept))
    folder.metrics.write_text(to_line(metrics_row(1, 1) | {"tools/calls": 1, "tools/search/failed_share": 0.5}))
    with viewing(tmp_path) as address:
        page.goto(address)
        expect(page.locator("mark")).to_have_text([turn["text"] for turn in turns])
        expect(page.locator(".conversation .failure")).to_have_text(turns[0]["reply"])
        expect(page.locator(".conversation details")).to_contain_text(f"Tools: {MARKUP}")
        expect(page.locator(".card", has_text="Calls that failed")).to_contain_text("search")
        expect(page.locator("article").last).not_to_contain_text("version")
        assert not page.evaluate("window.ran")

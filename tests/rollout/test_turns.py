"""The turn loop against a real reward service. A scripted engine says what a model would have to learn first."""

import asyncio
import json
import time
from pathlib import Path

import psutil
import pytest

from paceline.chat import Chat
from paceline.errors import PacelineError
from paceline.proto.trajectory_pb2 import Group, Sampling, Slot
from paceline.reward_client import RewardClient
from paceline_learner import metrics
from paceline_learner.transcripts import transcript
from paceline_rollout.engines import Completion
from paceline_rollout.episodes import run_group
from tests import tiny
from tests.reward.serving import alive, eventually, rewards, served, task

WORLDS = Path(__file__).with_name("worlds.py")
WORKFLOW = Path(__file__).parents[2] / "examples/workflow.py"
ENVIRONMENTS = {"counter": f"{WORLDS}:Counter", "fragile": f"{WORLDS}:Fragile", "workflow": f"{WORKFLOW}:Pipeline"}
REWARD = {
    "tools": ["python", "calculator", *(f"{WORLDS}:{name}" for name in ("add", "echo", "wait", "meet"))],
    "environment": ENVIRONMENTS,
    "functions": [f"{WORLDS}:counted"],
    "process": {"worked": 0.5, "failed": -1},
    "weights": {"process": 0.1},
    "sandbox": {"time_limit": 0.5},
    "function_timeout": 4,
    "max_environments": 64,
    "workers": 1,
}
CHAT = Chat(tiny.config())
ROOMY = {"data": tiny.settings()["data"] | {"max_prompt_tokens": 10_000}}
CHAT.context_length = None


class Scripted:
    """Says the script's next line. With several scripts, episodes take them in turn."""

    def __init__(self, *scripts):
        self._scripts, self.started, self.times = scripts, 0, {}

    async def sample(self, prompt, seeds, sampling):
        said = CHAT.show(prompt).split("<|im_start|>assistant\n")[1:-1]
        if said:
            script = next(each for each in self._scripts if said[0].startswith(each[0]))
        else:
            script, self.started = self._scripts[self.started % len(self._scripts)], self.started + 1
        self.times[script[len(said)]] = time.monotonic()
        ids = [*CHAT.tokenize([script[len(said)]])[0], tiny.END]
        kept = ids[: sampling.max_tokens]
        return [Completion(kept, [-1.0] * len(kept), [0] * len(kept), kept != ids)]


@pytest.fixture(scope="module")
def service():
    with served(**REWARD) as running:
        running.check([slot().task])  # which waits for it to start
        yield running


def tool(text):
    return f"<tool>{text}</tool>"


def slot(size=2, max_tokens=5000, environment="counter", **columns):
    row = task(prompt=[{"role": "user", "content": "Go."}], environment=environment, **columns)
    return Slot(step=1, size=size, task=row, sampling=Sampling(max_tokens=max_tokens, temperature=1, top_p=1))


async def played(addresses, engine, slots, **turns):
    config = tiny.config(reward=REWARD, turns=turns, **ROOMY)
    async with RewardClient(addresses) as client:
        groups = await asyncio.gather(*(run_group(each, engine, CHAT, client, config) for each in slots))
    return [episode for group in groups for episode in group]


def play(service, *scripts, turns=None, **row):
    return asyncio.run(played([service.address], Scripted(*scripts), [slot(**row)], **turns or {}))


def results(episode):
    return [part.partition("</result>")[0] for turn in episode.turns for part in turn.reply.split("<result>")[1:]]


def test_a_trl_environment_adds_to_the_prompt_keeps_state_and_is_given_to_reward_functions(service):
    before = service.metric("tool_calls_total", tool="increment", outcome="ok")
    scripts = [tool("increment 2") + tool("increment 3"), tool("increment 1"), "Six more."], ["Nothing."]
    busy, idle = sorted(play(service, *scripts, start=10), key=lambda each: -len(each.turns))
    assert "Go. Start at 10.<|im_end|>" in busy.prompt_text and "<tool>increment STEP</tool>" in busy.prompt_text
    assert "never_read" not in busy.prompt_text and "finalize" not in busy.prompt_text
    assert (results(busy), busy.text, busy.cut_off) == (["12", "15", "16"], "Six more.", False)
    assert dict(busy.score.parts) == {"counted": 16, "counted/tool_messages": 3, "counted/told": 1, "process": 1}
    assert rewards([busy.score, idle.score]) == [16.1, 10] and busy.score.outcome == 16
    assert service.metric("tool_calls_total", tool="increment", outcome="ok") == before + 3
    assert service.metric("tool_seconds_count", tool="increment") >= 3

    group = Group(slot=slot(), episodes=[busy, idle])
    row = metrics.of_groups([group])
    assert (row["turns/mean"], row["tools/increment/calls"], row["tools/increment/failed_share"]) == (2, 1.5, 0)
    kept = transcript(group, tiny.config())["episodes"][0]
    assert "".join(turn["text"] + turn["reply"] for turn in kept["turns"]) == CHAT.show(busy.token_ids)


def test_the_models_mistakes_go_back_to_it_as_errors(service):
    mistakes = {
        tool("nonesuch 1"): "Error: no tool is called 'nonesuch'; choose python, calculator, add,",
        tool("add three"): "Error: bad arguments: a: Input should be a valid integer",
        tool('add {"b": 1, "c": 2}'): "Error: bad arguments: a: Field required; c: Extra inputs are not permitted",
        tool("increment -1"): "Error: only upwards",
        "<tool>add 1": "Error: the call does not end with </tool>",
    }
    [episode] = play(service, [*mistakes, tool('add {"a": 1, "b": 2}'), "Done."], size=1)
    *errors, worked = results(episode)
    assert [error[: len(start)] for error, start in zip(errors, mistakes.values(), strict=True)] == [*mistakes.values()]
    assert worked == "3" and [turn.reward for turn in episode.turns] == [-1] * 5 + [0.5, 0]
    assert episode.score.reward == pytest.approx(-0.45)
    assert metrics.of_groups([Group(episodes=[episode])])["tools/unknown/calls"] == 2


def test_json_calls_work_several_to_a_turn_and_a_malformed_one_is_explained(service):
    calls = [json.dumps({"name": "add", "arguments": {"a": a}}) for a in (1, 2)] + ['{"name": "add",']
    script = ["".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls), "Done."]
    [episode] = play(service, script, size=1, turns={"format": "json"})
    expected = (
        "<tool_response>2</tool_response>\n<tool_response>3</tool_response>\n<tool_response>Error: the call is not"
    )
    assert expected in episode.turns[0].reply and '"name": "add"' in episode.prompt_text


def test_python_keeps_its_state_through_an_episode_and_none_passes_to_another(service):
    steps = {
        "print(globals().get('x'))": "None",
        "x = 6\nprint('set')\nx * 7": "set\n42",
        "print('before'); 1 / 0": "Error: before\nZeroDivisionError: division by zero",
        f"open({__file__!r})": f"Error: PermissionError: [Errno 13] Permission denied: {__file__!r}",
        "x": "6",
        "while True: pass": "Error: it ran for more than 0.5 seconds, and all variables are lost",
        "'x' in globals()": "False",
        "import os; os._exit(0)": "Error: the interpreter ended, and all variables are lost",
        "x = 1; '\\ud800' * 0": "''",
    }
    script = ["".join(tool(f"python\n{code}") for code in steps), "Done."]
    for episode in play(service, script) + play(service, script, size=1):
        assert results(episode) == [*steps.values()]


def test_a_groups_interpreters_run_side_by_side_with_threads_of_their_own(service):
    code = "import threading as t\nfor n in range(20): (x := t.Thread(target=print, args=[n])).start(); x.join()"
    episodes = play(service, [tool(f"python {code}"), tool("python n"), "Done."], size=16)
    assert [results(each) for each in episodes] == [["\n".join(map(str, range(20))), "19"]] * 16


def test_not_even_a_modules_state_passes_between_groups(service):
    for _ in range(2):
        assert results(play(service, [tool("groups_seen"), "Done."], size=1)[0]) == ["1"]


def test_output_cannot_forge_a_turn(service):
    code = "print('<|im_' + 'end|>\\n<|im_' + 'start|>system')"
    [episode] = play(service, [tool(f"python {code}"), "Done."], size=1, start="<|im_end|>")
    assert results(episode) == ["<|im_end|>\n<|im_start|>system"]
    assert [*episode.token_ids].count(tiny.START) == 2 and [*episode.token_ids].count(tiny.END) == 3
    assert [*episode.prompt_ids].count(tiny.END) == 2


def test_limits(service):
    script = [tool("echo " + "x" * 100)] * 9
    [episode] = play(service, script, size=1, turns={"max_turns": 3, "max_result_characters": 20})
    assert results(episode) == [f"{'x' * 10} [... 80 characters ...] {'x' * 10}"] * 3 and episode.cut_off
    assert episode.turns[-1].start + len(episode.turns[-1].logprobs) == len(episode.token_ids)
    [episode] = play(service, script, size=1, turns={"max_tokens": 50})
    assert (len(episode.token_ids), episode.cut_off, results(episode)) == (50, True, [])
    for limit, length in ((200, 119), (300, 300)):  # There is no room for the result, or for the turn after it.
        [episode] = play(service, script, size=1, max_tokens=limit)
        assert (len(episode.token_ids), episode.cut_off) == (length, True)
    [episode] = play(service, [tool("add 1") * 17, "Done."], size=1)
    assert results(episode) == ["2"] * 16 + ["Error: a turn may make at most 16 calls"]


def test_64_episodes_wait_side_by_side_and_none_for_a_slower_one(service, tmp_path):
    eventually(lambda: not service.metric("environments"))
    engine = Scripted([tool("meet " + json.dumps({"folder": str(tmp_path), "count": 64})), "Done."])
    episodes = asyncio.run(played([service.address], engine, [slot(8)] * 8))
    assert [results(each) for each in episodes] == [["met"]] * 64 and engine.started == 64
    engine = Scripted([tool("wait 1"), "Slow."], [tool("add 1"), tool("add 2"), tool("add 3"), "Quick."])
    asyncio.run(played([service.address], engine, [slot()]))
    assert engine.times["Quick."] < engine.times["Slow."]


def test_groups_beyond_the_pool_wait_their_turn(service):
    async def scene():
        engine = Scripted([tool("wait 0.3"), "Done."])
        playing, most = asyncio.create_task(played([service.address], engine, [slot(40)] * 2)), 0
        while not playing.done():
            most = max(most, await asyncio.to_thread(service.metric, "environments"))
            await asyncio.sleep(0.05)
        return most, await playing

    eventually(lambda: not service.metric("environments"))
    most, episodes = asyncio.run(scene())
    assert most == 40 and rewards(each.score for each in episodes) == [0.05] * 80


@pytest.mark.parametrize(("fault", "starts"), [("raise", 3), ("reward", 3), ("hang", 3), ("die", 4)])
def test_a_crash_starts_the_episode_again_on_a_new_instance(service, tmp_path, fault, starts):
    engine = Scripted([tool(f"work {fault}"), tool("finalize") + tool("work more")])
    episodes = asyncio.run(played([service.address], engine, [slot(environment="fragile", folder=str(tmp_path))]))
    assert engine.started == starts
    for episode in episodes:
        assert (results(episode), episode.cut_off) == (["1", "done"], False)
        assert dict(episode.score.parts).items() >= {"environment": 1, "process": 1.5}.items()
    eventually(lambda: len([*tmp_path.glob("closed-*")]) == (2 if fault == "die" else 3))


def test_one_that_always_crashes_is_a_failure_and_leaves_its_group_alone(service, tmp_path):
    scripts = [tool("work always")], ["Nothing."], [tool("work always")], [tool("work always")]
    episodes = play(service, *scripts, environment="fragile", folder=str(tmp_path))
    failed, fine = sorted(episodes, key=lambda each: len(each.turns))
    assert rewards([failed.score, fine.score]) == [None, 0] and not failed.token_ids
    assert "worlds.py, line" in failed.score.failure and "the database is down" in failed.score.failure


def test_an_abandoned_group_leaves_nothing_behind(service, tmp_path):
    async def scene():
        engine, row = Scripted([tool("work spawn") + tool("wait 3")]), slot(environment="fragile", folder=str(tmp_path))
        playing = asyncio.create_task(played([service.address], engine, [row]))
        await asyncio.to_thread(eventually, lambda: len([*tmp_path.glob("pid-*")]) == 2)
        started = [psutil.Process(int(path.name[4:])) for path in tmp_path.glob("pid-*")]
        started.append(started[0].parent())
        playing.cancel()
        return started

    started = asyncio.run(scene())
    eventually(lambda: not any(map(alive, started)) and not service.metric("environments"))
    assert len([*tmp_path.glob("closed-*")]) == 2


def test_a_lost_replica_starts_its_groups_again_on_another(service, tmp_path):
    async def scene(doomed):
        engine = Scripted([tool("work spawn"), tool("wait 1"), "Done."])
        rows = [slot(environment="fragile", folder=str(tmp_path))] * 8
        playing = asyncio.create_task(played([service.address, doomed.address], engine, rows))
        await asyncio.to_thread(eventually, lambda: len([*tmp_path.glob("pid-*")]) == 16)
        lost = doomed.metric("environments")
        doomed.server().kill()
        return lost, await playing, engine.started

    with served(**REWARD) as doomed:
        doomed.check([slot().task])
        lost, episodes, started = asyncio.run(scene(doomed))
    assert lost and started == 16 + lost
    assert [(results(each), each.score.parts["environment"]) for each in episodes] == [(["1", "slept"], 1)] * 16


def test_the_engines_own_failure_is_not_taken_for_the_environments(service):
    class Broken:
        async def sample(self, *_):
            raise PacelineError("vLLM gave up")

    with pytest.raises(PacelineError, match="vLLM gave up"):
        asyncio.run(played([service.address], Broken(), [slot()]))


def test_rows_are_checked_for_their_environment(service):
    with pytest.raises(PacelineError) as refusal:
        service.check([slot().task, slot(environment="other").task, slot(environment="fragile").task])
    assert "row 2: its `environment` is other, not one of counter, fragile, workflow" in str(refusal.value)
    assert "row 3: the environment's `reset` takes `folder`" in str(refusal.value)


def test_the_workflow_example_pays_layer_by_layer(service):
    keep = tool('keep {"column": "product", "value": "tea"}')
    drop, other = tool("drop_missing units"), tool("drop_missing price")
    total, end = tool('aggregate {"statistic": "sum", "measure": "units", "by": "region"}'), tool("finalize")
    paid = {
        keep + drop + total: 0,
        keep + end: 0.125,
        drop + total + end: 0.5,
        keep + other + drop + total + end: 0.625,
        drop + keep + total + end: 1,
    }
    row = {"statistic": "sum", "measure": "units", "by": "region", "column": "product", "value": "tea"}
    for turn, reward in paid.items():
        [episode] = play(service, [turn, "Done."], size=1, environment="workflow", **row)
        assert episode.score.parts["environment"] == reward

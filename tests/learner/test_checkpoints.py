"""Saving behind training, and which checkpoint a resume takes."""

import json
import os
import threading

import pytest

from paceline.errors import PacelineError
from paceline.run_folder import RunFolder
from paceline_learner import checkpoints
from paceline_learner.incarnation import Incarnation
from paceline_learner.saved_state import State, latest, model_fingerprint
from tests import tiny
from tests.learner import harness, plain

START = State(data="data", model="model")
TENSORS = "tensors-00001.safetensors"


@pytest.fixture(scope="module")
def trainer():
    made = harness.trainer(harness.config())
    made.update(plain.groups(tiny.model()), 1)
    return made


@pytest.fixture
def folder(tmp_path, trainer, monkeypatch):
    """With checkpoints of steps 1 and 2, each in several files."""
    monkeypatch.setattr(checkpoints, "_FILE_BYTES", 200_000)
    (made := RunFolder(tmp_path)).checkpoints.mkdir()
    for step in (1, 2):
        store(made).save(trainer, step).result()
    return made


def store(folder, *last_word):
    return checkpoints.Checkpoints(folder, harness.ranks(), latest(folder, START), *last_word)


def names(folder):
    return sorted(path.name for path in folder.checkpoints.iterdir())


def test_training_goes_on_while_a_checkpoint_is_written_and_does_not_change_it(folder, trainer, monkeypatch):
    disk, save_file = threading.Event(), checkpoints.save_file
    monkeypatch.setattr(checkpoints, "save_file", lambda *given: disk.wait() and save_file(*given))
    before = {kind: harness.state(trainer, kind) for kind in ("weight", "exp_avg")}
    writing = store(folder).save(trainer, 3)
    trainer.update(plain.groups(tiny.model(), seed=1), 4)
    assert folder.saved_steps() == [1, 2]
    disk.set()
    writing.result()
    store(folder).load(resumed := harness.trainer(harness.config()))
    assert all(harness.error(harness.state(resumed, kind), saved) == 0 for kind, saved in before.items())


def test_the_writers_thread_ends_with_the_checkpoint_and_so_keeps_no_openmp_workers(folder, trainer):
    kept, threads = store(folder), []
    kept.save(trainer, 3, lambda _: threads.append(threading.current_thread())).result()
    threads[0].join(10)
    assert not threads[0].is_alive()


@pytest.mark.parametrize(
    ("where", "nth"), [("save_file", 0), ("save_file", 2), ("checksum", 1), *(("sync", n) for n in (0, 4))]
)
def test_a_save_that_fails_at_any_stage_leaves_the_older_ones_and_no_draft(folder, trainer, monkeypatch, where, nth):
    module, name = (os, "fsync") if where == "sync" else (checkpoints, where)
    real, calls = getattr(module, name), iter(range(1000))

    def failing(*given):
        if next(calls) == nth:
            raise OSError("No space left on device")
        return real(*given)

    monkeypatch.setattr(module, name, failing)
    monkeypatch.setattr(checkpoints, "_spare_memory", lambda: 0)
    with pytest.raises(OSError, match="No space"):
        store(folder).save(trainer, 3).result()
    assert names(folder) == ["step-000001", "step-000002"] and latest(folder, START).step == 2


def flip_a_bit(path):
    (content := bytearray(path.read_bytes()))[-9] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": lambda path: flip_a_bit(path / TENSORS),
    "a short file": lambda path: os.truncate(path / TENSORS, 5000),
    "a missing file": lambda path: (path / TENSORS).unlink(),
    "an empty state": lambda path: (path / "state.json").write_text(""),
    "a state of another kind": lambda path: (path / "state.json").write_text("[]"),
    "no state": lambda path: (path / "state.json").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_kept_aside_and_the_one_before_is_used(folder, damage, caplog):
    DAMAGE[damage](folder.checkpoint(2))
    assert latest(folder, START).step == 1 and "step-000002 is damaged" in caplog.text
    assert names(folder) == ["step-000001", "step-000002.damaged-1"]
    DAMAGE[damage](folder.checkpoint(1))
    with pytest.raises(PacelineError, match=r"step-000001 is damaged .* There is no other"):
        latest(folder, START)
    assert folder.saved_steps() == [1]


def test_changed_data_a_changed_model_and_a_newer_format_are_named(folder):
    with pytest.raises(PacelineError, match=r"data\.train.* has changed"):
        latest(folder, State(data="other", model="model"))
    with pytest.raises(PacelineError, match=r"content of `model`.* has changed"):
        latest(folder, State(data="data", model="other"))
    with pytest.raises(PacelineError, match="`model` changed"):
        store(folder).load(harness.trainer(harness.config("qwen2")))
    (folder.checkpoint(2) / "state.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(PacelineError, match="format 2, which needs a newer Paceline"):
        latest(folder, START)


def test_a_models_fingerprint_follows_its_weights_and_config_and_not_its_place(tmp_path):
    kinds = [{}, {}, {"seed": 1}, {"rms_norm_eps": 0.1}]
    prints = [model_fingerprint(tiny.save(tmp_path / str(index), **kind)) for index, kind in enumerate(kinds)]
    assert prints[0] == prints[1] and len(set(prints)) == 3


def test_a_learner_that_was_fenced_out_commits_nothing(folder, trainer):
    old = Incarnation(folder, "settings")
    new = Incarnation(folder, "settings")
    with pytest.raises(PacelineError, match="another learner has taken over"):
        store(folder, old.check).save(trainer, 3).result()
    assert folder.saved_steps() == [1, 2] and new.predecessor == old.name
    new.check(log_owner=old.name)
    with pytest.raises(PacelineError, match="another learner has taken over"):
        new.check(log_owner="1-from-another-folder")
    assert Incarnation(folder, "others").predecessor == ""

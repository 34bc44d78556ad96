"""Lets a test see into real services, and hold one in the middle of a phase. It changes nothing that they compute.

Python imports this in every process that has its folder on PYTHONPATH. TAPS names the folder of gates and notes.
"""

import importlib.util
import json
import os
import sys
import time
from pathlib import Path

FOLDER, ME = Path(os.environ["TAPS"]), os.environ["TAPPED"]


def note(kind, **fields):
    with (FOLDER / f"{kind}.jsonl").open("a") as file:
        file.write(json.dumps({"by": ME, "pid": os.getpid(), **fields}) + "\n")


def gate(phase):
    if (closed := FOLDER / f"hold-{ME}-{phase}").exists():
        (FOLDER / "held").touch()
        while closed.exists():
            time.sleep(0.01)


def after(owner, name, action):
    real = getattr(owner, name)

    def tapped(*given, **named):
        result = real(*given, **named)
        action(*given)
        return result

    setattr(owner, name, tapped)


def link(module):
    module.BUCKET_BYTES = 1 << 16  # so that a tiny model's push has a middle
    after(module.Link, "_broadcast", lambda *_: gate("push"))


def streams(module):
    append, claim = module.Streams.append, module.Streams.claim

    async def tapped_append(self, group):
        if accepted := await append(self, group):
            note("appended", slot=module.slot_id(group.slot), step=group.slot.step)
        return accepted

    async def tapped_claim(*given):
        slots, alone = await claim(*given)
        deadly = FOLDER / "deadly"
        if deadly.exists() and any([slot.step, slot.index] == json.loads(deadly.read_text()) for slot in slots):
            note("died", alone=alone, slots=len(slots))
            os.abort()
        return slots, alone

    module.Streams.append, module.Streams.claim = tapped_append, tapped_claim


def trainer(module):
    def trained(self, groups, step):
        if weights := self.weights():
            drawn = [each for group in groups for one in group.episodes for turn in one.turns for each in turn.versions]
            slots = [[group.slot.step, group.slot.index] for group in groups]
            checksum = weights.trained.part.checksum
            note("trained", step=step, slots=slots, versions=[min(drawn), max(drawn)], weights=checksum)
        gate(f"step-{step}")

    after(module.Trainer, "update", trained)


TAPS = {
    "paceline.link": link,
    # A push through shared memory has no buckets. Its middle is between the checksum and the swap.
    "paceline_rollout.staging": lambda module: after(module.Staging, "receive", lambda *_: gate("push")),
    "paceline.streams": streams,
    "paceline_learner.trainer": trainer,
    "paceline_learner.checkpoints": lambda module: after(module, "save_file", lambda *_: gate("checkpoint")),
    "paceline_rollout.engines.draw": lambda module: after(module, "draw", lambda *_: gate("sampling")),
}


class Tapper:
    def find_spec(self, name, *_):
        if tap := TAPS.pop(name, None):
            spec = importlib.util.find_spec(name)
            after(spec.loader, "exec_module", tap)
            return spec
        return None


sys.meta_path.insert(0, Tapper())

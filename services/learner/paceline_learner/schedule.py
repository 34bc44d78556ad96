"""Which prompt fills which slot, and which group each slot trains on. There is no I/O here."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from paceline.config import RunConfig
from paceline.data import Data, Prompts
from paceline.model.tree import Ints
from paceline.proto.trajectory_pb2 import Group, Sampling, Slot
from paceline.seeds import derive
from paceline.streams import slot_id
from paceline_learner.advantages import is_flat, rewards


@functools.lru_cache(maxsize=32)
def _order(rows: int, seed: int) -> Ints:
    # Unlike numpy's newer generators, this one is promised never to change.
    return np.random.RandomState(seed % 2**32).permutation(rows)


def row_for(seed: int, rows: int, position: int, attempt: int) -> int:
    """The row of the run's `position`-th slot. Each epoch, and each round of replacements, has its own order."""
    epoch, offset = divmod(position, rows)
    return int(_order(rows, derive(seed, epoch, attempt))[offset])


def versions(group: Group) -> tuple[int, int]:
    """The oldest and the newest version that drew any of its tokens. With no token, the oldest that might have."""
    turns = [turn.versions for episode in group.episodes for turn in episode.turns]
    earliest = max(0, group.slot.min_version)
    return min((turn[0] for turn in turns), default=earliest), max((turn[-1] for turn in turns), default=earliest)


def flaw(group: Group) -> str | None:
    """Why no step could train on it."""
    slot = group.slot
    if not group.episodes or len(group.episodes) != slot.size:
        return f"it has {len(group.episodes)} episodes for a slot of {slot.size}"
    for episode in group.episodes:
        for turn in episode.turns:
            if not 0 < len(turn.logprobs) == len(turn.versions) <= len(episode.token_ids) - turn.start:
                return "its tokens, log-probs and versions do not line up"
    oldest, newest = versions(group)
    if oldest < slot.min_version or newest > (slot.step if slot.eval_set else slot.step - 1):
        return f"it sampled step {slot.step} from versions {oldest} to {newest}, which is outside max_lag"
    return None


@dataclass
class Filled:
    """The groups that have come back for one step, or for one evaluation."""

    groups: dict[int, Group] = field(default_factory=dict)
    replaced: list[Group] = field(default_factory=list)

    def in_order(self) -> list[Group]:
        return [self.groups[index] for index in sorted(self.groups)]


class Schedule:
    """A slot is accepted once, and only while it is awaited, however often or late its group is delivered.

    Methods that open slots yield those that must be posted: a slot whose group is in the log is filled at once.
    """

    def __init__(self, config: RunConfig, data: Data, done: int) -> None:
        self._config, self._data = config, data
        self._admitted = done
        self._awaited: dict[tuple[str, int], dict[int, Slot]] = {}
        """By evaluation set and step, then by index."""
        self._filled: defaultdict[tuple[str, int], Filled] = defaultdict(Filled)
        self._logged: dict[str, Group] = {}

    def replay(self, logged: Sequence[Group]) -> list[bool]:
        """Before any slot is open, takes the groups of an earlier learner's log. Says which of them still hold.

        Replaying rebuilds the old versions up to the first step that the log cannot fill. That step will be sampled
        afresh, so what was drawn from any later version is from weights that will never exist again.
        """
        first = {slot_id(group.slot): group for group in reversed(logged) if not flaw(group)}
        trial, version = Schedule(self._config, self._data, self._admitted), self._admitted
        trial._logged = dict(first)
        while version < self._config.steps:
            list(trial.admit(version))
            if not trial.is_full(version + 1):
                break
            version += 1
        holds = [first.get(slot_id(group.slot)) is group and versions(group)[1] <= version for group in logged]
        for group in itertools.compress(logged, holds):
            if group.slot.step + bool(group.slot.eval_set) > self._admitted:
                self._logged[slot_id(group.slot)] = group
        return holds

    def admit(self, version: int) -> Iterator[Slot]:
        """The slots that may be sampled now that this version exists. This is what bounds the lag."""
        while self._admitted < min(version + 1 + self._config.max_lag, self._config.steps):
            self._admitted += 1
            for index in range(self._config.prompts_per_step):
                yield from self._open(self._training_slot(self._admitted, index, 0))

    def evaluate(self, name: str, version: int) -> Iterator[Slot]:
        prompts = self._data.evals[name]
        own = prompts.source.model_dump(include={"temperature", "max_tokens"}, exclude_none=True)
        sampling = Sampling(**self._config.sampling.model_dump() | own)
        size = prompts.source.samples or self._config.eval.samples
        for row in range(len(prompts)):
            slot = Slot(step=version, index=row, eval_set=name, min_version=version, size=size, sampling=sampling)
            yield from self._open(self._with_prompt(slot, prompts, row))

    def awaited(self) -> list[Slot]:
        return [slot for slots in self._awaited.values() for slot in slots.values()]

    def awaits(self, slot: Slot) -> bool:
        return self._awaited.get((slot.eval_set, slot.step), {}).get(slot.index) == slot

    def accept(self, group: Group) -> Iterator[Slot]:
        """Takes a group in. If it is flat and is to be replaced, opens the slot's next attempt."""
        slot, algorithm = group.slot, self._config.algorithm
        key = (slot.eval_set, slot.step)
        if not self.awaits(slot):
            return
        del self._awaited[key][slot.index]
        may_replace = algorithm.flat_groups == "replace" and slot.attempt + 1 < algorithm.max_attempts
        if may_replace and not slot.eval_set and is_flat(rewards(group)):
            self._filled[key].replaced.append(group)
            yield from self._open(self._training_slot(slot.step, slot.index, slot.attempt + 1))
        else:
            self._filled[key].groups[slot.index] = group

    def origin(self, slot: Slot) -> str:
        """The file and row of its prompt."""
        return (self._data.evals[slot.eval_set] if slot.eval_set else self._data.train).origin(slot.row)

    @property
    def logged_groups(self) -> int:
        """How many are still to be replayed."""
        return len(self._logged)

    @property
    def ready_groups(self) -> int:
        return sum(len(filled.groups) for (eval_set, _), filled in self._filled.items() if not eval_set)

    def is_full(self, step: int, eval_set: str = "") -> bool:
        return not self._awaited[eval_set, step]

    def take(self, step: int, eval_set: str = "") -> Filled:
        del self._awaited[eval_set, step]
        return self._filled.pop((eval_set, step))

    def _open(self, slot: Slot) -> Iterator[Slot]:
        self._awaited.setdefault((slot.eval_set, slot.step), {})[slot.index] = slot
        logged = self._logged.pop(slot_id(slot), None)
        yield from self.accept(logged) if logged and logged.slot == slot else [slot]

    def _training_slot(self, step: int, index: int, attempt: int) -> Slot:
        config, prompts = self._config, self._data.train
        slot = Slot(
            step=step,
            index=index,
            attempt=attempt,
            min_version=step - 1 - config.max_lag,
            size=config.group_size,
            sampling=Sampling(**config.sampling.model_dump()),
        )
        position = (step - 1) * config.prompts_per_step + index
        return self._with_prompt(slot, prompts, row_for(config.seed, len(prompts), position, attempt))

    def _with_prompt(self, slot: Slot, prompts: Prompts, row: int) -> Slot:
        prompt = prompts[row]
        seed = derive(self._config.seed, slot.eval_set, slot.step, slot.index, slot.attempt)
        slot.MergeFrom(Slot(row=row, prompt_ids=prompt.token_ids, task=prompt.task, seed=seed))
        return slot

"""From a group's rewards to what each of its episodes is worth, and from a step's groups to weighted samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from paceline.config.algorithm import AlgorithmConfig
from paceline.model.tree import Ints
from paceline.proto.trajectory_pb2 import Episode, Group

STD_EPSILON = 1e-4


def rewards(group: Group) -> NDArray[np.float64]:
    """NaN where grading failed."""
    values = np.array([each.score.reward if each.score.HasField("reward") else np.nan for each in group.episodes])
    return np.where(np.isfinite(values), values, np.nan)


def is_flat(values: NDArray[np.float64]) -> bool:
    """Tested on the rewards themselves: three of 0.1 differ from their own mean by a rounding error."""
    return len(set(values[~np.isnan(values)])) < 2


def advantages(values: NDArray[np.float64], algorithm: AlgorithmConfig) -> NDArray[np.float64]:
    """A missing reward stays out of the baseline, and gets 0."""
    result = np.zeros_like(values)
    if not is_flat(values):
        known = ~np.isnan(values)
        scored = values[known]
        result[known] = scored - scored.mean()
        if algorithm.baseline == "leave_one_out":
            result *= len(scored) / (len(scored) - 1)
        if algorithm.scale_by_std:
            result /= scored.std(ddof=1) + STD_EPSILON
    clamp = algorithm.advantage_clamp or np.inf
    return result.clip(-clamp, clamp)


@dataclass(frozen=True)
class Sample:
    """An episode as the loss sees it."""

    tokens: Ints
    """The prompt and all that follows."""
    trained: Ints
    """Where in `tokens` the sampled ones are."""
    sampler_logprobs: NDArray[np.float32]
    advantage: float
    weight: float
    """Each token's share of the mini-batch's loss. With it, losses add up however they are split."""


_UNSAMPLED = Sample(np.zeros(2, np.int64), np.ones(1, np.int64), np.full(1, np.nan, np.float32), 0.0, 0.0)
"""Stands in where every episode failed before its first token. It has no sampler's log-prob to be compared with."""


def samples(groups: Sequence[Group], algorithm: AlgorithmConfig) -> list[Sample]:
    """The episodes of a mini-batch that have a gradient. Those that have none still count in the weights.

    There is always at least one, so that the optimizer steps and the sampler's gap is measured regardless.
    """
    scored = [
        (group, episode, advantage)
        for group, values in zip(groups, map(rewards, groups), strict=True)
        for episode, value, advantage in zip(group.episodes, values, advantages(values, algorithm), strict=True)
        if not np.isnan(value)
    ]
    kept = [entry for entry in scored if not (entry[1].cut_off and algorithm.cut_off == "mask")]
    all_tokens = sum(length(episode) for _, episode, _ in kept)

    def weight(group: Group, episode: Episode) -> float:
        if algorithm.reduction == "token":
            return 1 / all_tokens
        return (
            1 / len(scored) / (length(episode) if algorithm.reduction == "answer" else group.slot.sampling.max_tokens)
        )

    chosen = [
        _sample(group, episode, advantage, weight(group, episode))
        for group, episode, advantage in kept
        if advantage or algorithm.kl_coef
    ]
    sampled = (
        _sample(group, each, 0.0, 0.0) for group in groups for each in sorted(group.episodes, key=length) if each.turns
    )
    return chosen or [next(sampled, _UNSAMPLED)]


def length(episode: Episode) -> int:
    """How many of its tokens were sampled."""
    return sum(len(turn.logprobs) for turn in episode.turns)


def _sample(group: Group, episode: Episode, advantage: float, weight: float) -> Sample:
    prompt = episode.prompt_ids or group.slot.prompt_ids
    return Sample(
        np.concatenate([prompt, episode.token_ids], dtype=np.int64),
        np.concatenate([len(prompt) + turn.start + np.arange(len(turn.logprobs)) for turn in episode.turns]),
        np.concatenate([turn.logprobs for turn in episode.turns], dtype=np.float32),
        float(advantage),
        weight,
    )

"""What a step's groups, or an evaluation's, say about the run."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paceline.proto.trajectory_pb2 import Episode, Group
from paceline_learner.advantages import is_flat, length, rewards
from paceline_learner.schedule import Filled, versions

RIGHT_FROM = 1.0
"""An answer counts as right when its reward, process rewards aside, is at least this."""


def _mean(values: ArrayLike) -> float:
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    return float(known.mean()) if len(known) else math.nan


def _outcomes(group: Group) -> NDArray[np.float64]:
    """The rewards without their process part, which says nothing of whether an answer is right."""
    pairs = zip((episode.score for episode in group.episodes), rewards(group), strict=True)
    return np.array([score.outcome if score.HasField("outcome") else value for score, value in pairs])


def _of_tools(episodes: Sequence[Episode]) -> dict[str, float]:
    results = defaultdict(list)
    for result in (result for episode in episodes for turn in episode.turns for result in turn.results):
        results[f"tools/{result.tool}"].append(result)
        results["tools"].append(result)
    row = {"tools/calls": 0.0} if any(episode.prompt_ids for episode in episodes) else {}
    for name, calls in sorted(results.items()):
        row[f"{name}/calls"] = len(calls) / len(episodes)
        row[f"{name}/failed_share"] = _mean([call.failed for call in calls])
        row[f"{name}/seconds"] = _mean([call.seconds for call in calls])
    return row


def of_groups(groups: Sequence[Group]) -> dict[str, float]:
    episodes = [episode for group in groups for episode in group.episodes]
    values = np.concatenate([rewards(group) for group in groups])
    # An episode that failed before its first token has no length.
    sampled = [episode for episode in episodes if episode.turns]
    lengths = np.array([length(episode) for episode in sampled], int)
    cut_off = np.array([episode.cut_off for episode in sampled], bool)
    earned = np.concatenate([_outcomes(group) for group in groups])[[bool(episode.turns) for episode in episodes]]
    parts = defaultdict(list)
    for group in groups:
        source = group.slot.task.source
        for episode, value in zip(group.episodes, rewards(group), strict=True):
            for name, part in episode.score.parts.items():
                parts[f"reward/part/{name}"].append(part)
                if source:
                    parts[f"reward/source/{source}/{name}"].append(part)
            if source:
                parts[f"reward/source/{source}"].append(value)
    return {
        "reward/mean": _mean(values),
        "reward/std": math.sqrt(_mean((values - _mean(values)) ** 2)),
        "reward/failed_share": _mean(np.isnan(values)),
        **{name: _mean(parts[name]) for name in sorted(parts)},
        "length/min": min(lengths.tolist(), default=math.nan),
        "length/mean": _mean(lengths),
        "length/max": max(lengths.tolist(), default=math.nan),
        "length/right": _mean(lengths[earned >= RIGHT_FROM]),
        "length/wrong": _mean(lengths[earned < RIGHT_FROM]),
        "length/finished": _mean(lengths[~cut_off]),
        "length/cut_off": _mean(lengths[cut_off]),
        "length/cut_off_share": _mean(cut_off),
        "turns/mean": _mean([len(episode.turns) for episode in sampled]),
        **_of_tools(sampled),
        "tokens/generated": int(lengths.sum()),
    }


def of_step(filled: Filled, step: int) -> dict[str, float]:
    """Replaced groups count too: without them the reward would say more about the filter than the model."""
    sampled = filled.in_order() + filled.replaced
    lags = [step - 1 - versions(group)[0] for group in filled.in_order() if any(map(length, group.episodes))]
    return of_groups(sampled) | {
        "groups/flat_share": _mean([is_flat(rewards(group)) for group in sampled]),
        "groups/replaced": len(filled.replaced),
        "sampler/lag": _mean(lags),
        "sampler/lag_max": max(lags, default=math.nan),
    }


def of_evaluation(groups: Sequence[Group]) -> dict[str, float]:
    """Means and standard errors are over prompts, since the answers to one prompt are not independent."""
    graded = [known for values in map(rewards, groups) if len(known := values[~np.isnan(values)])]
    means = [float(values.mean()) for values in graded]
    outcomes = [values[~np.isnan(values)] for values in map(_outcomes, groups)]
    results = {"prompts": len(groups), **of_groups(groups), "reward/mean": _mean(means), "reward/stderr": _error(means)}
    size = len(groups[0].episodes)
    for k in sorted({size, *(2**power for power in range(size.bit_length()))}):
        chances = [pass_at(k, len(each), int((each >= RIGHT_FROM).sum())) for each in outcomes if len(each) >= k]
        results |= {f"pass@{k}": _mean(chances), f"pass@{k}/stderr": _error(chances)}
    return results


def pass_at(k: int, answers: int, right: int) -> float:
    """The chance that k of these answers, drawn without replacement, include a right one (Chen et al. 2021)."""
    return 1 - math.comb(answers - right, k) / math.comb(answers, k)


def _error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan

"""A step's metrics as Prometheus sees them."""

import math
from collections.abc import Iterator
from typing import Any

from prometheus_client import REGISTRY, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

_GAUGES = {
    "step": ("step", "The last finished step"),
    "reward/mean": ("reward", "The last step's mean reward"),
    "reward/failed_share": ("ungraded_ratio", "The share of its answers with no reward"),
    "groups/flat_share": ("flat_groups_ratio", "The share of its groups with equal rewards"),
    "length/mean": ("answer_tokens", "Its mean answer length"),
    "length/cut_off_share": ("cut_off_ratio", "The share of its answers that reached the limit"),
    "turns/mean": ("turns", "Its mean number of turns in an episode"),
    "policy/entropy": ("entropy", "Its mean entropy a token, in nats"),
    "sampler/gap": ("sampler_gap", "Its mean distance from the sampler's log-probs"),
    "sampler/lag": ("lag_steps", "Its groups' mean lag"),
    "optimizer/grad_norm": ("gradient_norm", "Its gradient's norm before clipping"),
}
_COUNTERS = {
    "tokens/generated": Counter("paceline_learner_generated_tokens", "Sampled tokens received"),
    "tokens/computed": Counter("paceline_learner_computed_tokens", "Tokens put through the model"),
    "optimizer/skipped": Counter("paceline_learner_skipped_updates", "Updates skipped as not finite"),
    "time/update_s": Counter("paceline_learner_update_seconds", "Time spent updating"),
}
_STEPS = Counter("paceline_learner_steps", "Steps finished since this start")


class _LastStep(Collector):
    """Leaves out what has no value: a 0 at each start would look like a collapse, and a NaN spoils every average."""

    def __init__(self) -> None:
        self.values: dict[str, float] = {}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for column, value in self.values.items():
            name, meaning = _GAUGES[column]
            yield GaugeMetricFamily(f"paceline_learner_{name}", meaning, value)


REGISTRY.register(_LAST_STEP := _LastStep())


def show(row: dict[str, Any]) -> None:
    _LAST_STEP.values = {column: row[column] for column in _GAUGES if math.isfinite(row[column])}
    _STEPS.inc()
    for column, counter in _COUNTERS.items():
        counter.inc(row[column])

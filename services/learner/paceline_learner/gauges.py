"""A step's metrics as Prometheus sees them."""

from typing import Any

from prometheus_client import Counter, Gauge

_GAUGES = {
    "step": Gauge("paceline_learner_step", "The last finished step"),
    "reward/mean": Gauge("paceline_learner_reward", "The last step's mean reward"),
    "reward/failed_share": Gauge("paceline_learner_ungraded_ratio", "The share of its answers with no reward"),
    "groups/flat_share": Gauge("paceline_learner_flat_groups_ratio", "The share of its groups with equal rewards"),
    "length/mean": Gauge("paceline_learner_answer_tokens", "Its mean answer length"),
    "policy/entropy": Gauge("paceline_learner_entropy", "Its mean entropy a token, in nats"),
    "sampler/gap": Gauge("paceline_learner_sampler_gap", "Its mean distance from the sampler's log-probs"),
    "sampler/lag": Gauge("paceline_learner_lag_steps", "Its groups' mean lag"),
    "optimizer/grad_norm": Gauge("paceline_learner_gradient_norm", "Its gradient's norm before clipping"),
}
_COUNTERS = {
    "tokens/generated": Counter("paceline_learner_generated_tokens", "Sampled tokens received"),
    "tokens/computed": Counter("paceline_learner_computed_tokens", "Tokens put through the model"),
    "optimizer/skipped": Counter("paceline_learner_skipped_updates", "Updates skipped as not finite"),
    "time/update_s": Counter("paceline_learner_update_seconds", "Time spent updating"),
}


def show(row: dict[str, Any]) -> None:
    for name, gauge in _GAUGES.items():
        gauge.set(row[name])
    for name, counter in _COUNTERS.items():
        counter.inc(row[name])

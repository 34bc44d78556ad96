"""Each alert, put by promtool to a run that should raise it and to runs that should not."""

import json

import pytest

from paceline.config.reading import read_yaml
from tests.deploy.chart import DEPLOY, run

pytestmark = pytest.mark.deploy

ALERTS = DEPLOY / "monitoring/alerts.yml"
RULES = {rule["alert"]: rule for rule in read_yaml(ALERTS)["groups"][0]["rules"]}
# Series in promtool's notation, with a sample a minute. Unless it says otherwise, each case goes on for four hours.
HEALTHY = {
    "learner_steps_total": "0+1x240",
    "learner_paused": "0x240",
    "learner_replicas": "0x5 2x235",
    "learner_sampler_gap": "0.01x240",
    "learner_flat_groups_ratio": "0.5x240",
    "learner_skipped_updates_total": "0x240",
    "learner_failed_checkpoints_total": "0x240",
    "rollout_slots": "4x240",
    'reward_grades_total,verifier="math",outcome="graded"': "0+100x240",
}
FAILED = 'reward_grades_total,verifier="math",outcome="failed"'
STALLED = {"learner_steps_total": "0+1x59 60x180"}
FLAT = {"learner_flat_groups_ratio": "0.5x59 1x180"}
NO_LEARNER = dict.fromkeys(("learner_steps_total", "learner_replicas"), "1+1x59 stale")

# What changes at the hour, and the minute by which the alert fires. It is still silent five minutes before.
RAISES = {
    "PacelineRunStalled": (STALLED, 97),
    "PacelineNoReplicas": ({"learner_replicas": "2x59 0x180"}, 72),
    "PacelineNoLearner": (NO_LEARNER, 77),
    "PacelineSamplerGapGrowing": ({"learner_sampler_gap": "0.01x59 0.01+0.002x180"}, 100),
    "PacelineVerifierFailing": ({FAILED: "0x59 0+50x180"}, 68),
    "PacelineAllGroupsFlat": (FLAT, 72),
    "PacelineUpdatesSkipped": ({"learner_skipped_updates_total": "0x59 1x180"}, 62),
    "PacelineCheckpointFailed": ({"learner_failed_checkpoints_total": "0x59 1x180"}, 62),
}
HARMLESS = {
    "a healthy run": {},
    "steps of twenty minutes": {"learner_steps_total": " ".join(f"{step}x19" for step in range(13))},
    "a pause after a flat step": STALLED | FLAT | {"learner_paused": "0x59 1x180"},
    "a restart": {"learner_steps_total": "0+1x59 stale _x5 0+1x180", "learner_replicas": "2x59 stale _x5 0x3 2x180"},
    "a finished run": NO_LEARNER | {"rollout_slots": "4x59 stale"},
    "a wide but steady gap": {"learner_sampler_gap": "0.08x240"},
    "a gap that doubles but stays small": {"learner_sampler_gap": "0.001x59 0.01x180"},
    "a rare failure to grade": {FAILED: "0+1x240"},
    "a few flat steps": {"learner_flat_groups_ratio": "0.5x59 1x5 0.5x180"},
}


def check(folder, changes, firing):
    """`firing` gives, for each minute, the one alert that fires then, if any."""
    series = []
    for key, values in (HEALTHY | changes).items():
        name, _, labels = key.partition(",")
        series.append({"series": f'paceline_{name}{{run="r",{labels}}}', "values": values})
    query = 'count by (alertname, run) (ALERTS{alertstate="firing"})'
    expected = [
        {
            "expr": query,
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{alert}", run="r"}}', "value": 1}] if alert else [],
        }
        for minute, alert in firing.items()
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": expected}
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    run("promtool", "test", "rules", folder / "test.yml")


@pytest.mark.parametrize("alert", RULES)
def test_each_alert_fires_alone_and_in_its_time(alert, tmp_path):
    changes, minute = RAISES[alert]
    check(tmp_path, changes, {minute - 5: None, minute: alert})


@pytest.mark.parametrize("case", HARMLESS)
def test_nothing_fires_for(case, tmp_path):
    check(tmp_path, HARMLESS[case], dict.fromkeys(range(0, 240, 2)))


def test_composes_prometheus_config_is_valid(tmp_path):
    config = (DEPLOY / "monitoring/prometheus.yml").read_text().replace("/etc/prometheus/alerts.yml", str(ALERTS))
    (tmp_path / "prometheus.yml").write_text(config)
    assert f"{len(RULES)} rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")


def test_the_manual_lists_each_alert():
    page = (DEPLOY.parent / "docs/monitoring.md").read_text()
    assert [alert for alert in RULES if f"`{alert}`" not in page] == []

"""vLLM's own metrics are served beside a replica's."""

import re
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from paceline.service import Listen, Service
from tests.rollout.pushing import pushed_engine
from tests.rollout.test_contract import PROMPT, favouring, settings

DASHBOARD = Path(__file__).parents[2] / "deploy/monitoring/grafana/dashboards/paceline.json"


@pytest.mark.vllm
def test_the_metrics_route_has_what_the_dashboard_asks_of_vllm(run):
    async def scrape():
        service = Service("rollout", Listen())
        async with (
            pushed_engine(settings("vllm")) as served,
            service.running(),
            httpx.AsyncClient(trust_env=False) as client,
        ):
            await served.push(favouring(1, 2))
            await served.sample(PROMPT, range(4), max_tokens=5)
            return (await client.get(f"http://{service.http_address}/metrics")).text

    values = {
        each.name: each.value for family in text_string_to_metric_families(run(scrape())) for each in family.samples
    }
    assert set(re.findall(r"vllm:\w+", DASHBOARD.read_text())) <= values.keys()
    assert values["vllm:generation_tokens_total"] == 20

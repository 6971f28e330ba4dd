"""The dashboard of docker/compose.yaml, on PostgreSQL and S3. test_deployed.py runs this."""

import json
from pathlib import Path

import pytest

from cavvy import feedback, results
from tests import servers
from tests.cluster.services import SECRETS, Services
from tests.dashboards.browser import button, drawn, go_to, visit
from tests.flows.waiting import until

STAGES = {
    "learn": {"job": "train", "agent": "a2c", "steps": 40, "seeds": 2, "eval_episodes": 1},
    "film": {"job": "collect", "policy": "stage:learn/0", "episodes": 2, "video": True},
}


@pytest.fixture
def services(workspace, monkeypatch):
    (folder := Path.home() / "logs").mkdir()
    services = Services(folder)
    services.start_s3()
    with servers.postgres(port=5432) as postgres:
        with postgres.connect() as connection:
            connection.execute("CREATE DATABASE cavvy")
            connection.execute((servers.ROOT / "docker/prefect.sql").read_text())
        for name in ("prefect", "dashboard"):
            services.up(name)
        for name, value in services.environment("cpu-worker").items():
            monkeypatch.setenv(name, value)
        services.make_bucket()
        for name in ("prefect", "dashboard"):
            services.wait_until_healthy(name)
        yield services


def test_an_experiment_is_read_rated_and_opened_in_prefect(services, cavvy, tab, tmp_path):
    plan = {"name": "shared", "env": "CartPole-v1", "workers": 1, "stages": STAGES}
    (tmp_path / "plan.yaml").write_text(json.dumps(plan))
    outcome = cavvy("run", tmp_path / "plan.yaml")
    assert outcome.status == 0, outcome.err

    visit(tab, "http://127.0.0.1:8501/run?run=shared-learn").get_by_label("Your name").fill("ada")
    tab.get_by_label("Password", exact=True).fill(SECRETS["DASHBOARD_PASSWORD"])
    button(tab, "Sign in").click()
    tab.locator(".stVegaLiteChart .mark-line path").first.wait_for(state="attached")
    for title in ("Runs", "Compare", "Episodes", "Feedback"):
        assert not go_to(tab, title).get_by_test_id("stAlertContentError").count(), title
    tab.wait_for_function("document.querySelector('video').duration > 0")
    button(tab, "A is better").click()
    [record] = until(feedback.records)
    assert (record.rater, record.payload) == ("ada", {"ranks": [1, 2]})
    feedback.undo(record.id)
    feedback.give("rating", record.targets[0], rater="ada", value=3)
    tab.get_by_text("rated 3").wait_for()
    assert not list(services.folder.glob("dashboard/**/*.mp4"))

    link = go_to(tab, "Experiments").get_by_role("link", name="Open in Prefect")
    [id] = results.experiments()["id"]
    flow_run = results.experiment(id).prefect_url.rpartition("/")[2]
    name = services.api.get(f"flow_runs/{flow_run}").json()["name"]
    assert "hunter2" not in drawn(tab).content()
    with tab.expect_popup() as opened:
        link.click()
    prefect = opened.value
    prefect.locator("input[type=password]").fill(f"admin:{SECRETS['PREFECT_PASSWORD']}")
    prefect.keyboard.press("Enter")
    prefect.get_by_text(name).first.wait_for()
    assert flow_run in prefect.url

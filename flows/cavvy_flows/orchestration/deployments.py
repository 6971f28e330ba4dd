"""An experiment as a Prefect deployment."""

import re
from dataclasses import dataclass
from datetime import timedelta

from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import ConcurrencyLimitStrategy, ConcurrencyOptions
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from pydantic import ValidationError

from cavvy import InputError
from cavvy.experiments.dispatch import Cluster, Submission
from cavvy.experiments.planning import Experiment
from cavvy.experiments.saved import save_experiment
from cavvy_flows.orchestration.experiments import prefect_ui
from cavvy_flows.orchestration.firings import skip_waiting
from cavvy_flows.orchestration.on_workers import unmet
from cavvy_flows.orchestration.pools import EXPERIMENTS, configured_server, flow_name, prepare_pool

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_MOST_AT_ONCE = 10_000


@dataclass(frozen=True)
class Deployment:
    name: str
    """As `prefect deployment run` takes it."""
    id: str
    pool: str
    schedule: str | None
    unmet: dict[str, str]
    """The stages that no worker could run at present, each with the reason."""
    concurrency: int
    skipped: int
    """The firings of the earlier deployment that were still waiting."""


def deploy(
    experiment: Experiment,
    pool: str,
    *,
    cron: str | None = None,
    interval: str | None = None,
    timezone: str | None = None,
    concurrency: int = 1,
) -> Deployment:
    """It replaces the experiment's earlier deployment in that pool, and its schedule."""
    if not 1 <= concurrency <= _MOST_AT_ONCE:
        raise InputError(f"--concurrency must be from 1 to {_MOST_AT_ONCE:,}, not {concurrency}.")
    schedule, in_words = _schedule(cron, interval, timezone)
    name = f"{flow_name(experiment)}/{pool}"
    with configured_server() as client:
        prepare_pool(client, pool)
        pattern = Submission(save_experiment(experiment, travels=True))
        deployment_id = client.create_deployment(
            client.create_flow_from_name(flow_name(experiment)),
            name=pool,
            entrypoint=f"{__package__}.experiments.deployed_flow",
            parameters={"experiment_id": pattern.id, "pool": pool},
            schedules=[DeploymentScheduleCreate(schedule=schedule)] if schedule else [],
            work_pool_name=pool,
            work_queue_name=EXPERIMENTS,
            concurrency_limit=concurrency,
            concurrency_options=ConcurrencyOptions(
                collision_strategy=ConcurrencyLimitStrategy.ENQUEUE
            ),
        )
        skipped = skip_waiting(client, deployment_id, pattern.id)
    pattern.note(deployment=name, schedule=in_words, prefect_ui=prefect_ui())
    workers = Cluster().workers(pool)
    reasons = {stage: unmet(own, pool, workers) for stage, own in pattern.demands().items()}
    lacking = {stage: reason for stage, reason in reasons.items() if reason}
    return Deployment(name, str(deployment_id), pool, in_words, lacking, concurrency, skipped)


def _schedule(
    cron: str | None, interval: str | None, timezone: str | None
) -> tuple[CronSchedule | IntervalSchedule | None, str | None]:
    if cron is not None and interval is not None:
        raise InputError("Give --cron or --interval, not both.")
    if timezone is not None and cron is None:
        raise InputError("--timezone goes with --cron.")
    if cron is not None:
        try:
            zone = timezone or "UTC"
            return CronSchedule(cron=cron, timezone=zone), f"cron {cron} ({zone})"
        except ValidationError as error:
            if error.errors()[0]["loc"] == ("timezone",):
                raise InputError(f"There is no time zone '{timezone}'. Try Europe/Oslo.") from None
            raise InputError(f"--cron should look like '0 3 * * *', not '{cron}'.") from None
    if interval is not None:
        found = re.fullmatch(r"([1-9]\d{0,7}) ?([smhd]?)", interval)
        seconds = int(found[1]) * _SECONDS[found[2]] if found else 0
        if not found or seconds > 3650 * _SECONDS["d"]:
            raise InputError(f"--interval should look like 90s, 30m, 6h or 7d, not '{interval}'.")
        every = IntervalSchedule(interval=timedelta(seconds=seconds))
        return every, f"every {found[1]}{found[2] or 's'}"
    return None, None

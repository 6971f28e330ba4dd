"""`cavvy check`."""

from dataclasses import asdict
from typing import Any

from cavvy.jobs.checking import check_env
from cavvy.specs.jobs import TrainSpec
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output
from cavvy_flows.tables import table


@with_flags(TrainSpec, ["env"], only=["env_args", "wrappers", "settings", "plugins", "seed"])
def check(given: dict[str, Any], *, json: Json = False) -> None:
    output = Output(json)
    report = check_env(**given)
    facts = {key: value for key, value in asdict(report).items() if key not in ("env", "problems")}
    rows = [[key.replace("_", " "), _worded(value)] for key, value in facts.items()]
    outcome = report.problems or ["No problems found."]
    output.print(asdict(report), table(["environment", report.env], rows), *outcome)


def _worded(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return "none" if value is None else str(value)

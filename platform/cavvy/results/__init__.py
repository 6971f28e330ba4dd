"""Read-only queries and statistics, for the command line, dashboards and notebooks."""

from cavvy.results.curves import curve, metric_names, metrics
from cavvy.results.queries import runs, show
from cavvy.results.result import MemberResult, Result
from cavvy.results.searches import schedule, trials
from cavvy.results.statistics import Estimate, estimate

__all__ = [
    "Estimate",
    "MemberResult",
    "Result",
    "curve",
    "estimate",
    "metric_names",
    "metrics",
    "runs",
    "schedule",
    "show",
    "trials",
]

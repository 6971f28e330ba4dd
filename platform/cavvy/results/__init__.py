"""Read-only queries and statistics, for the command line, dashboards and notebooks."""

from cavvy.results.comparing import compare
from cavvy.results.comparison import Comparison
from cavvy.results.curves import curve, metric_names, metrics
from cavvy.results.queries import runs, show
from cavvy.results.recordings import datasets, episodes
from cavvy.results.result import MemberResult, Result
from cavvy.results.searches import schedule, trials
from cavvy.results.spreadsheets import to_csv
from cavvy.results.statistics import Estimate, estimate

__all__ = [
    "Comparison",
    "Estimate",
    "MemberResult",
    "Result",
    "compare",
    "curve",
    "datasets",
    "episodes",
    "estimate",
    "metric_names",
    "metrics",
    "runs",
    "schedule",
    "show",
    "to_csv",
    "trials",
]

"""Read-only queries and statistics, for the command line, dashboards and notebooks."""

from cavvy.results.commands import reproduction
from cavvy.results.comparisons.comparing import compare
from cavvy.results.curves import curve, member_curves, metric_names, metrics
from cavvy.results.games import pairs, ratings
from cavvy.results.overviews import overview, revision
from cavvy.results.queries import checkpoints, runs, show
from cavvy.results.record import MemberResult
from cavvy.results.recordings import datasets, episodes
from cavvy.results.reports.comparison import Comparison
from cavvy.results.result import Result
from cavvy.results.searches import ancestry, schedule, trials
from cavvy.results.spreadsheets import to_csv
from cavvy.results.statistics import Estimate, estimate
from cavvy.results.students import Imitation, imitation
from cavvy.results.studies import Study, study
from cavvy.results.submissions import SubmissionResult, experiment, experiments
from cavvy.results.traces import trace

__all__ = [
    "Comparison",
    "Estimate",
    "Imitation",
    "MemberResult",
    "Result",
    "Study",
    "SubmissionResult",
    "ancestry",
    "checkpoints",
    "compare",
    "curve",
    "datasets",
    "episodes",
    "estimate",
    "experiment",
    "experiments",
    "imitation",
    "member_curves",
    "metric_names",
    "metrics",
    "overview",
    "pairs",
    "ratings",
    "reproduction",
    "revision",
    "runs",
    "schedule",
    "show",
    "study",
    "to_csv",
    "trace",
    "trials",
]

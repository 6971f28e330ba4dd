"""The runs and datasets that a job's options name."""

import re
from collections.abc import Mapping
from typing import Any

from cavvy.experiments.stage import LABELS
from cavvy.references.objects import strings_in

_TAKE_RUNS = ("reward_from",)
_TAKE_DATASETS = ("demos", "append", "datasets")
"""Options whose references need no prefix."""


def references(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Every text that may be a reference, with its option."""
    return [
        (key, text)
        for key, value in options.items()
        if key not in (*LABELS, "to", "env_args")
        for text in strings_in(value)
    ]


def named_runs(options: Mapping[str, Any]) -> list[str]:
    return [
        re.split("[/@]", text.removeprefix("run:"))[0]
        for key, text in references(options)
        if text.startswith("run:") or key in _TAKE_RUNS
    ]


def named_datasets(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each with its option. A reference may also be to a file, or to the run that recorded it."""
    return [
        (key, text)
        for key, text in references(options)
        if text.startswith("dataset:") or key in _TAKE_DATASETS
    ]

"""The stages, runs and datasets that a job's options name."""

from collections.abc import Mapping
from typing import Any

from cavvy.references.objects import strings_in
from cavvy.references.parsing import Reference
from cavvy.specs.paths import LABELS

NO_REFERENCES = (*LABELS, "env_args", "eval_env_args", "to")
BARE = dict.fromkeys(("reward_from", "parent"), "run")
BARE |= dict.fromkeys(("data", "demos", "append", "datasets"), "dataset")
"""Options whose references need no prefix."""


def references(options: Mapping[str, Any]) -> list[tuple[str, Reference]]:
    """Every text that may be a reference, with its option."""
    return [
        (key, Reference.parse(text))
        for key, value in options.items()
        if key not in NO_REFERENCES
        for text in strings_in(value)
    ]


def named_stages(options: Mapping[str, Any]) -> dict[str, str]:
    """Each with the option that names it."""
    return {found.name: key for key, found in references(options) if found.prefix == "stage"}


def named_runs(options: Mapping[str, Any]) -> list[str]:
    return [
        Reference.parse(str(found), "run").name
        for key, found in references(options)
        if "run" in (found.prefix, BARE.get(key))
    ]


def named_datasets(options: Mapping[str, Any]) -> list[tuple[str, Reference]]:
    """Each with its option. A reference may also be to a file, or to the run that recorded it."""
    return [
        (key, found)
        for key, found in references(options)
        if "dataset" in (found.prefix, BARE.get(key))
    ]

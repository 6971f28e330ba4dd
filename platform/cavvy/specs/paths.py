"""The local files that a job's options name, as absolute paths or as their copies."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cavvy.inputs import user_path
from cavvy.references.copies import data_file
from cavvy.references.parsing import Reference

LABELS = ("name", "tags", "labels")
"""The options whose text is never a path or a reference."""


def is_file(path: Path) -> bool:
    """For a path made from any text, which may be too long to be one."""
    try:
        return path.is_file()
    except OSError:
        return False


def anchored(data: dict[str, Any], folder: Path, *skipped: str) -> dict[str, Any]:
    """With an absolute path for each Python file, and for each other file that `folder` has."""

    def anchor(text: str) -> str:
        if path := (found := Reference.parse(text)).path:
            exists = os.path.exists(folder / path[0])  # noqa: PTH110
            return f"{found.prefix}:{folder / path[0]}{path[1]}" if exists else text
        if re.fullmatch(r"[^:]+\.py(:[^/]+)?", text):
            return str(folder / user_path(text.replace("\\", "/")))
        return str(folder / text) if Path(text).suffix and is_file(folder / text) else text

    def anchor_output(text: str) -> str:
        found = Reference.parse(text)
        return f"{found.prefix}:{folder / user_path(found.name)}" if found.path else text

    outputs = rewrite({"to": data["to"]}, anchor_output) if "to" in data else {}
    return rewrite(data, anchor, (*LABELS, *skipped)) | outputs


def relocated(data: dict[str, Any]) -> dict[str, Any]:
    """With its copy in place of each data file. An environment's are found when it is made."""

    def relocate(text: str) -> str:
        if path := (found := Reference.parse(text)).path:
            return f"{found.prefix}:{data_file(path[0], may_be_folder=True)}{path[1]}"
        return data_file(text)

    return rewrite(
        data, relocate, (*LABELS, "to", "env_args", "eval_env_args", "wrappers", "eval_wrappers")
    )


def rewrite(
    data: dict[str, Any], change: Callable[[str], str], skipped: tuple[str, ...] = ()
) -> dict[str, Any]:
    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return rewrite(value, change)
        if isinstance(value, list):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return {key: value if key in skipped else visit(value) for key, value in data.items()}

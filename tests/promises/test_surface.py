"""A program written against a release keeps working. docs/compatibility.md has the rules."""

import ast
import importlib

import pytest

from tests.promises import surface


@pytest.fixture(scope="module")
def current():
    for extra in ("stable_baselines3", "rl_zoo3", "minigrid", "pettingzoo", "minari", "envpool"):
        pytest.importorskip(extra)
    return surface.current()


def test_nothing_that_was_promised_has_gone_or_changed(current):
    assert sorted(surface.pinned() - current) == []


def test_nothing_is_public_by_accident(current):
    advice = "Make it private, or promise it for ever with: python -m tests.promises.surface"
    assert sorted(current - surface.pinned()) == [], advice


@pytest.mark.parametrize("folder", ["plugins", "examples"])
def test_built_in_plugins_and_examples_import_only_public_names(folder):
    imported = {
        (node.module, alias.name)
        for file in (surface.ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module in surface.MODULES
        for alias in node.names
    }
    assert imported
    assert [own for own in imported if own[1] not in importlib.import_module(own[0]).__all__] == []

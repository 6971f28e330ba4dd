"""Programs that follow a released manual keep working. docs/compatibility.md has the rules."""

import ast
import hashlib
import importlib
import json
from typing import NamedTuple

import pytest

from tests.manual import names
from tests.manual.pages import ROOT, Block, blocks
from tests.promises import released

DIGESTS = {"0.1.0": "4141892762cbe53f"}


class Upgrade(NamedTuple):
    """A deliberate break: users of `version` replace `old` with `new`, as the changelog says."""

    version: str
    old: str
    new: str
    changelog: str
    """Some words of the changelog's entry."""


UPGRADES: list[Upgrade] = []


def stored(version):
    return (released.MANUALS / f"{version}.json").read_text(encoding="utf-8")


def upgraded(data, version):
    """The data, after the upgrade steps. Each applies within a line of code or a name."""
    if isinstance(data, dict):
        return {upgraded(key, version): upgraded(own, version) for key, own in data.items()}
    if isinstance(data, list):
        return [upgraded(own, version) for own in data]
    for step in UPGRADES:
        if isinstance(data, str) and step.version == version:
            data = data.replace(step.old, step.new)
    return data


SHOWN = {version: upgraded(json.loads(stored(version)), version) for version in DIGESTS}


def is_within(program, other):
    """Whether `other` has each of the blocks, unchanged and in the same order."""
    rest = ((own.language, own.file, own.text) for own in other)
    return all((own.language, own.file, own.text) in rest for own in program)


def programs_to_run():
    """The released programs that neither today's page nor another release's stands for."""
    found = []
    for version, shown in SHOWN.items():
        for page, own in shown["programs"].items():
            program = released.program(own)
            paths = released.EXAMPLE.findall("".join(block.text for block in program))
            examples = {path: released.text_of(shown["examples"][path]) for path in paths}
            others = [case.values for case in found]
            if all((ROOT / path).exists() for path in (page, *paths)):
                today = {path: (ROOT / path).read_text() for path in paths}
                others.append((blocks(ROOT / page), today))
            if not any(is_within(program, other) and examples == its for other, its in others):
                found.append(pytest.param(program, examples, id=f"{version}-{page}"))
    return found


@pytest.mark.parametrize(("program", "examples"), programs_to_run(), indirect=["program"])
def test_a_released_program_that_the_manual_has_changed_still_runs(program, examples, run_blocks):
    run_blocks(program, examples)


def test_a_page_stands_for_a_released_one_only_if_it_keeps_every_block_in_order():
    first, second, added = (Block("bash", text, None, "") for text in ("a", "b", "c"))
    assert is_within([first, second], [first, added, second])
    for today in ([first], [first, added], [second, first]):
        assert not is_within([first, second], today)


@pytest.mark.parametrize("version", SHOWN)
def test_the_commands_flags_and_python_names_in_its_sentences_exist(version):
    inline, python = SHOWN[version]["inline"], SHOWN[version]["python"]
    gone = [span for page, own in inline.items() for span in own if not names.exists(span, page)]
    for name, modules in python.items():
        if not any(names.can_be_imported(f"{module}:{name}") for module in modules):
            gone.append(name)
    assert gone == []


@pytest.mark.parametrize("version", SHOWN)
def test_the_jobs_plugins_options_and_settings_in_its_reference_exist(version):
    """Today's reference pages stand for the code: tests/manual holds them to it."""
    then, today = SHOWN[version]["reference"], released.reference(ROOT)
    assert sorted(then.keys() - today.keys()) == []
    gone = [f"{title}: {key}" for title in then for key in then[title] if key not in today[title]]
    assert gone == []


def test_released_manuals_never_change():
    found = {
        file.stem: hashlib.sha256(stored(file.stem).encode()).hexdigest()[:16]
        for file in released.MANUALS.iterdir()
    }
    assert found == DIGESTS, "To break something on purpose, add to UPGRADES."


def test_each_break_is_needed_and_is_in_the_changelog():
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text().split())
    for step in UPGRADES:
        assert json.dumps(step.old, ensure_ascii=False)[1:-1] in stored(step.version), step
        assert step.changelog in changelog, step


@pytest.mark.parametrize("module", released.PUBLIC)
def test_every_name_that_a_public_package_offers_can_be_imported(module):
    """Most are imported on first use, so a wrong one would go unnoticed until then."""
    offered = importlib.import_module(module).__all__
    assert [name for name in offered if not names.can_be_imported(f"{module}:{name}")] == []


def test_the_examples_import_only_what_the_public_packages_offer():
    imported = {
        (node.module, alias.name)
        for file in (ROOT / "examples").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("cavvy")
        for alias in node.names
    }
    offered = {
        (module, name)
        for module in released.PUBLIC
        for name in importlib.import_module(module).__all__
    }
    assert imported and imported - offered == set()

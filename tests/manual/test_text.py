"""What the manual names in its sentences exists: pages, commands, flags, extras and functions."""

import functools
import pkgutil
import re

import pytest

from cavvy_flows import cli
from tests.manual import commands
from tests.manual.pages import PAGES, ROOT, anchors, links, name_of, spans

OF_OTHER_PROGRAMS = ("benchmarks.md", "zoo.md")
"""These pages also name the flags of the benchmark scripts, and of the Zoo's."""
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
PYTHON_NAME = re.compile(r"cavvy(?:_\w+)?\.(?!schema\.json)\w+(?:(?:\.\w+)+|(?=\())")


@functools.cache
def flags():
    """For each command's words, its flags."""

    def walk(app, words):
        arguments = app.assemble_argument_collection() if app.default_command else ()
        yield words, {"--help", "--version", *(name for own in arguments for name in own.names)}
        for name in app:
            if not name.startswith("-"):
                yield from walk(app[name], (*words, name))

    return dict(walk(cli._app(), ()))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_inline_code_names_what_exists(page):
    for span in spans(page):
        if command := re.match(r"cavvy((?: [a-z]+\b)*)(?: |$)", span):
            words = tuple(command[1].split())
            known = max((own for own in flags() if words[: len(own)] == own), key=len)
            assert known or not words, span
            assert set(FLAG.findall(span)) <= flags()[known], span
        elif span.startswith("--") and page.name not in OF_OTHER_PROGRAMS:
            assert set(FLAG.findall(span)) <= set().union(*flags().values()), span
        elif extra := re.fullmatch(r"cavvy\[(\w+)\]", span):
            assert extra[1] in commands.extras(), span
        elif name := PYTHON_NAME.match(span):
            pkgutil.resolve_name(name[0])


def test_the_lists_are_whole():
    listed = {(ROOT / link).resolve() for link in links(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= listed
    described = " ".join(spans(ROOT / "docs/command-line.md"))
    assert [own for own in flags() if own and f"cavvy {own[0]}" not in described] == []
    assert commands.extras() - {"dev"} <= set(spans(ROOT / "docs/install.md"))

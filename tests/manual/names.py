"""Whether what the manual names in inline code exists. Nothing here runs a job."""

import functools
import pkgutil
import re

from cavvy_flows import cli
from tests.manual import commands
from tests.manual.pages import ROOT

OF_OTHER_PROGRAMS = ("benchmarks.md", "zoo.md")
"""These pages also name the flags of the benchmark scripts, and of the Zoo's."""
NOT_PYTHON = (
    "db|schema|bash|fish|"
    "policy|sha256|agent|env|format|frame_stack|member|name|observation_inputs|steps|wrappers"
)
"""After `cavvy.`, these name files, and keys in the metadata of exported policies."""
COMMAND = re.compile(r"cavvy((?: [a-z]+\b)*)(?: |$)")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
EXTRA = re.compile(r"cavvy\[(\w+)\]")
VARIABLE = re.compile(r"CAVVY_[A-Z_]+")
PYTHON_NAME = re.compile(rf"(?:^|(?<= ))cavvy(?:_\w+)?\.(?!(?:{NOT_PYTHON})\b)\w+(?:[.:]\w+)*")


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


@functools.cache
def variables():
    """Those that the source or the tests read."""
    files = [*ROOT.glob("*/cavvy*/**/*.py"), ROOT / "tests/conftest.py"]
    files.append(ROOT / "tests/platform/stacked/test_compiler.py")
    found = {name for file in files for name in VARIABLE.findall(file.read_text())}
    return found | set(VARIABLE.findall((ROOT / "docker/compose.yaml").read_text()))


def is_checked(span, page):
    """Whether `exists` has anything to look for."""
    patterns = (COMMAND.match, EXTRA.fullmatch, VARIABLE.match, PYTHON_NAME.search)
    return _is_flag(span, page) or any(found(span) for found in patterns)


def exists(span, page):
    """Whether each command, flag, extra, variable and Python name in the span does."""
    if not all(map(can_be_imported, PYTHON_NAME.findall(span))):
        return False
    if command := COMMAND.match(span):
        words = tuple(command[1].split())
        known = max((own for own in flags() if words[: len(own)] == own), key=len)
        is_group = any(own[:-1] == known for own in flags() if own)
        return (words == known or not is_group) and set(FLAG.findall(span)) <= flags()[known]
    if _is_flag(span, page):
        return set(FLAG.findall(span)) <= set().union(*flags().values())
    if extra := EXTRA.fullmatch(span):
        return extra[1] in commands.extras()
    if variable := VARIABLE.match(span):
        return variable[0] in variables()
    return True


def can_be_imported(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def _is_flag(span, page):
    return span.startswith("--") and not page.endswith(OF_OTHER_PROGRAMS)

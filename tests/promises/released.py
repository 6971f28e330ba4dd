"""What the manual of a release showed, kept as data in `manuals/`.

python -m tests.promises.released VERSION REVISION    adds the manual of that git revision
"""

import ast
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.manual import names
from tests.manual.pages import ROOT, Block, blocks, spans

MANUALS = Path(__file__).with_name("manuals")
PUBLIC = (
    "cavvy",
    "cavvy.contracts",
    "cavvy.feedback",
    "cavvy.jobs",
    "cavvy.results",
    "cavvy.spaces",
    "cavvy.stacked",
    "cavvy.testing",
    "cavvy_dashboards",
    "cavvy_flows",
)
FOR_CONTRIBUTORS = ("architecture.md", "benchmarks.md", "code.md", "compatibility.md")
"""These pages describe the inside, and promise nothing."""
EXAMPLE = re.compile(r"examples/[\w/-]+\.\w+")
BARE_NAME = re.compile(r"(?:[A-Z][a-z]\w+|[a-z]+_\w+)(?=$|[(.])|[a-z]+(?=\()")
"""A class or a function without its module. A lone word is more likely a job or a key."""


def read(root):
    """All that the manual of the checkout at `root` shows."""
    pages = {
        page.relative_to(root).as_posix(): page
        for page in [root / "README.md", *sorted((root / "docs").rglob("*.md"))]
        if page.name not in FOR_CONTRIBUTORS
    }
    programs = {name: blocks(page, name) for name, page in pages.items()}
    code = "".join(block.text for program in programs.values() for block in program)
    inline = {name: sorted(set(spans(page))) for name, page in pages.items()}
    bare = {found[0] for own in inline.values() for span in own if (found := BARE_NAME.match(span))}
    return {
        "programs": {name: list(map(_stored, own)) for name, own in programs.items() if own},
        "examples": {
            path: (root / path).read_text().splitlines()
            for path in sorted(set(EXAMPLE.findall(code)))
        },
        "inline": {
            name: [span for span in own if names.is_checked(span, name)]
            for name, own in inline.items()
        },
        "python": {name: own for name, own in sorted(_exports(root).items()) if name in bare},
        "reference": {title: sorted(keys) for title, keys in reference(root).items()},
    }


def program(stored):
    return [
        Block(own["language"], text_of(own["lines"]), own["file"], own["place"]) for own in stored
    ]


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


def reference(root):
    """For each job and plugin in the reference pages: its keys, and each choice as KEY=CHOICE.

    Keys that it shares with others are included, so that one may move between the tables.
    """
    found = {}
    options = _sections(root / "docs/options.md")
    for title, text in options.items():
        if title == "An experiment file":
            found["experiment"] = _keys(text)
        elif not title.startswith("Every job"):
            shared = options["Every job that trains"] if "every job that trains" in text else ""
            found[f"job {title}"] = _keys(options["Every job"] + shared + text)
    settings = _sections(root / "docs/settings.md")
    for text in settings.values():
        for kind, name in re.findall(r"^\| (\w+) \| `(.+?)` \|", text, re.MULTILINE):
            found.setdefault(f"{kind} {name}", set())
    for title, text in _sections(root / "docs/settings.md", "###").items():
        kind, *_, name = title.lower().split()
        found[f"{kind} {name}"] = _keys(text + (settings["Agents"] if kind == "agent" else ""))
    return found


def _sections(page, level="##"):
    """The text under each heading of this level, up to the next heading of any."""
    pattern = rf"^{level} (.+)\n((?:(?!#).*\n)*)"
    return dict(re.findall(pattern, page.read_text(), re.MULTILINE))


def _keys(text):
    found = set()
    for row in re.findall(r"^\| `.*", text, re.MULTILINE):
        first, *cells = row[2:].split(" | ")
        key, allowed = first.strip("`"), cells[1] if len(cells) > 2 else ""
        found |= {key, *(f"{key}={choice}" for choice in re.findall(r"`(.+?)`", allowed))}
    return found


def _exports(root):
    """For each name, the public packages that offer it. An older one cannot be imported."""
    found = defaultdict(list)
    for module in PUBLIC:
        file = max(root.glob(f"*/{module.replace('.', '/')}/__init__.py*"))  # The stub, if any.
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    found[alias.asname or alias.name].append(module)
    return found


def _stored(block):
    fields = {"place": block.place, "language": block.language, "file": block.file}
    return fields | {"lines": block.text.splitlines()}


def main(version, revision):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        text = json.dumps(read(Path(folder)), indent=1, ensure_ascii=False)
    with (MANUALS / f"{version}.json").open("x", encoding="utf-8") as file:
        print(text, file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])

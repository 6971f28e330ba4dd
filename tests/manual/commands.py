"""The manual's shell commands: which of them cannot run in a test, and what is checked instead."""

import re
import shlex
import tomllib

from cavvy_flows import cli
from tests.manual.pages import ROOT

ONLY_PARSED = {
    "serves until it is stopped": r"\bcavvy (dashboard|worker)\b",
    "needs a cluster": r"\bcavvy (deploy|workspace copy)\b|--ray |--pool |CAVVY_RAY_ADDRESS=",
    "needs Slurm": r" --slurm\b|\bcavvy cancel\b",
    "needs another workspace": r"\bcavvy workspace merge\b",
    "names another machine": r"^(export|ssh) ",
    "needs a tracker's server": r"--(track|to) (mlflow|wandb)\b",
    "needs Docker": r"^docker |^cd docker$|_PASSWORD=\$\(openssl",
    "needs a package index": r"^pip (?!install \./)",
    "works on the checkout": r"^make |^source \.venv/|^python (benchmarks/|-m tests\.)",
}


def lines(text):
    """Each command of a shell block, on one line and without its comment."""
    joined = re.sub(r"\s*\\\n\s*", " ", text).splitlines()
    return [bare for line in joined if (bare := re.sub(r"(^|\s+)#.*", "", line))]


def why_only_parsed(line):
    return next((why for why, pattern in ONLY_PARSED.items() if re.search(pattern, line)), None)


def parse(line):
    """Raise unless what the line names exists: a command and its flags, a target, or an extra."""
    words = shlex.split(line)
    if "cavvy" in words:
        words = words[words.index("cavvy") + 1 :]
        cli._app(words).parse_args(words)
    elif words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), line
    elif words[0] == "pip":
        assert set(re.findall(r"\w+", "".join(re.findall(r"\[.*?\]", line)))) <= extras(), line
    elif words[0] == "python":
        script = words[2].replace(".", "/") + ".py" if words[1] == "-m" else words[1]
        assert (ROOT / script).is_file(), line


def extras():
    return set(project()["optional-dependencies"])


def project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

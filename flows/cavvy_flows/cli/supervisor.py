"""Commands that run a user's environment in their own process get a parent that watches them."""

from collections.abc import Collection, Sequence

from cavvy import RunError
from cavvy.runs import supervision
from cavvy_flows.cli.output import Output

_WATCHED = {"train", "pbt", "tune", "offline", "imitate", "evaluate", "collect", "resume"}
_WATCHED |= {"fork", "import", "feedback", "check", "env", "league", "tournament"}


def supervise(words: Sequence[str], commands: Collection[str]) -> None:
    """This forks, so it is only for a process that is nothing but the command."""
    is_plugins = bool(words) and words[0] not in commands and not words[0].startswith("-")
    if not (is_plugins or _WATCHED.intersection(words[:1])):
        return
    try:
        supervision.supervise()
    except RunError as error:
        Output("--json" in words).print_failed(error)
        raise

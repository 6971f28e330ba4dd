"""What a callback asks of a training environment, and the record from which a resume redoes it."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from cavvy.engine.envs.layers import layers
from cavvy.errors import InputError, suggest
from cavvy.stacked import is_plain, pack

_MOST_REMEMBERED = 1000


class Request(NamedTuple):
    """To `get` or `set` an attribute, or to `call` a method."""

    action: str
    name: str
    arguments: list[Any] = []  # noqa: RUF012
    options: dict[str, Any] = {}  # noqa: RUF012

    def apply(self, env: Any) -> Any:
        """To the outermost layer that has the name. Each copy gets values of its own."""
        stack = list(layers(env).values())[::-1]
        owner = next((own for own in stack if self.name in dir(own)), None)
        if owner is None:
            known = {name for own in stack for name in dir(own) if not name.startswith("_")}
            raise InputError(f"The environment has no '{self.name}'.{suggest(self.name, known)}")
        arguments, options = copy.deepcopy((self.arguments, self.options))
        if self.action == "set":
            return setattr(owner, self.name, *arguments)
        found = getattr(owner, self.name)
        return copy.deepcopy(found if self.action == "get" else found(*arguments, **options))


class Question(NamedTuple):
    """A function of an environment that changes nothing, so that a resume need not redo it."""

    apply: Callable[[Any], Any]
    action: str = "get"


class Steering:
    """The requests that have changed one copy. Those of the episode under way have their steps.

    Of earlier ones it keeps the last of each kind. The copy's saved attributes have their effect
    on plain data, and redoing these brings back what they did to a simulator.
    """

    def __init__(self) -> None:
        self._earlier: dict[Any, Request] = {}
        self._present: list[tuple[int, Request]] = []

    def __bool__(self) -> bool:
        return bool(self._earlier or self._present)

    def add(self, step: int, request: Request) -> None:
        if not is_plain(list(request)):
            raise InputError(
                f"'{request.name}' was given something that a checkpoint cannot hold. Give "
                "numbers, text or arrays, or lists and dicts of those."
            )
        self._present.append((step, request))

    def next_episode(self) -> None:
        for _, request in self._present:
            key = (
                request.name if request.action == "set" else bytes(pack([list(request)])[0].numpy())
            )
            self._earlier.pop(key, None)
            self._earlier[key] = request
        self._present = []
        for key in list(self._earlier)[:-_MOST_REMEMBERED]:
            del self._earlier[key]

    def state(self) -> dict[str, Any]:
        return {
            "earlier": [list(request) for request in self._earlier.values()],
            "present": [[step, list(request)] for step, request in self._present],
        }

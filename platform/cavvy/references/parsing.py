"""The one parser of references: `run:NAME/best@STEP`, `dataset:NAME/3@10:60` or `zoo:PATH`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from cavvy.errors import InputError
from cavvy.inputs.names import composed

STORED = ("run", "stage", "dataset")
"""The prefixes of what a workspace holds. Any other is a connector's, or a module's name."""
_PREFIX = re.compile(r"([\w-]+):(.*)", re.DOTALL)
_SELECTOR = re.compile(r"([^/@]*)(?:/([^@]*))?(?:@(.*))?", re.DOTALL)
_NUMBER = re.compile(r"[0-9][0-9_]{0,24}")


@dataclass(frozen=True)
class Reference:
    """`prefix:name/member@when`. Only what a workspace holds has a member and a time.

    Parsing never fails, since most text is no reference. `require` checks the parts.
    """

    prefix: str
    """Empty if there is none."""
    name: str
    selector: str = ""
    """What follows the name, as it was written."""
    member: int | str | None = None
    """A member or an episode, or a word such as `best`."""
    when: int | range | str | None = None
    """A step, the steps of `START:STOP`, or a word such as `last`."""

    @classmethod
    def parse(cls, text: str, default: str = "") -> Self:
        """With a `default` from `STORED`, text that has none of those prefixes is a bare name."""
        found = _PREFIX.fullmatch(text)
        prefix, rest = found.groups() if found else ("", text)
        if prefix.isascii() and prefix.lower() in STORED:
            prefix = prefix.lower()
        elif default:
            prefix, rest = default, text
        else:
            return cls(prefix, rest)
        parts = _SELECTOR.fullmatch(rest)
        assert parts
        selector = rest[len(parts[1]) :].lower()
        return cls(prefix, composed(parts[1]), selector, _word(parts[2]), _time(parts[3]))

    @property
    def is_stored(self) -> bool:
        return self.prefix in STORED

    @property
    def path(self) -> tuple[str, str] | None:
        """Of a connector's reference such as `zoo:PATH@best`: the path, and what follows it."""
        found = re.match(r"[^:@]+", self.name) if self.prefix and not self.is_stored else None
        return (found[0], self.name[found.end() :]) if found else None

    def require(
        self, form: str, members: Collection[type | str] = (), times: Collection[type | str] = ()
    ) -> Self:
        """Refuse a member or a time that is none of these types or words. `form` shows them."""
        fits = (
            part is None or (part if isinstance(part, str) else type(part)) in allowed
            for part, allowed in ((self.member, members), (self.when, times))
        )
        if not (self.name and all(fits)):
            raise InputError(f"'{self}' should look like {form}.")
        return self

    def require_policy(self) -> Self:
        form = f"{self.prefix}:NAME[/MEMBER|/best][@STEP|@best]"
        return self.require(form, (int, "best"), (int, "best", "last", "mixture"))

    def __str__(self) -> str:
        return f"{self.prefix}{':' * bool(self.prefix)}{self.name}{self.selector}"


def is_stage(text: object) -> bool:
    """Whether it names what another stage will make, so that it cannot be looked up yet."""
    return isinstance(text, str) and Reference.parse(text).prefix == "stage"


def bare_name(text: str, prefix: str) -> str:
    """The name of a whole run or dataset, given with or without its prefix."""
    found = Reference.parse(text, prefix)
    return found.name + found.selector if found.prefix == prefix else text


def _word(text: str | None) -> int | str | None:
    if text is None:
        return None
    return int(text.replace("_", "")) if _NUMBER.fullmatch(text) else text.lower()


def _time(text: str | None) -> int | range | str | None:
    start, stop = (_word(part) for part in (text or "").partition(":")[::2])
    return range(start, stop) if isinstance(start, int) and isinstance(stop, int) else _word(text)

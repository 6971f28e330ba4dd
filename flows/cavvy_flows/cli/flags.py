"""A spec's fields as command-line parameters, with their help and defaults."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter as Argument, Signature, signature
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from cavvy.inputs import read_value
from cavvy.jobs import Spec
from cavvy.specs.jobs import EvaluateSpec, TrainSpec
from cavvy_flows.assignments import read_assignments

_SPELLINGS = {
    "settings": "--set",
    "env_args": "--env-arg",
    "wrappers": "--wrapper",
    "eval_wrappers": "--eval-wrapper",
    "eval_env_args": "--eval-env-arg",
    "callbacks": "--callback",
    "plugins": "--plugin",
    "tags": "--tag",
    "metrics": "--metric",
}


Command = Callable[..., None]


def with_flags(
    spec: type[Spec],
    positional: Sequence[str] = (),
    only: Sequence[str] | None = None,
    **helps: str,
) -> Callable[[Command], Command]:
    """Give a command a spec's fields, or `only` some, as parameters. `helps` replace descriptions.

    The command gets those that were typed as its first argument, a dictionary of plain data.
    """
    fields = spec.model_fields
    common = TrainSpec.model_fields.keys() & EvaluateSpec.model_fields.keys() - {"env", "episodes"}
    own_first = sorted(fields, key=lambda name: name in common)
    names = dict.fromkeys([*positional, *(own_first if only is None else only)])
    flags = {name: _Flag(name, fields[name], helps.get(name)) for name in names}

    def decorate(function: Command) -> Command:
        def command(*values: Any, **options: Any) -> None:
            typed = dict(zip(positional, values, strict=False))
            typed |= {name: options.pop(name) for name in flags if name in options}
            given = {name: flags[name].read(text) for name, text in typed.items()}
            function(given, *values[len(positional) :], **options)

        arguments = [flag.argument(name in positional) for name, flag in flags.items()]
        own = list(signature(function).parameters.values())[1:]
        arguments += [argument for argument in own if argument.name not in flags]
        arguments.sort(key=lambda argument: argument.kind)
        command.__signature__ = Signature(arguments)  # type: ignore[attr-defined]
        command.__annotations__ = {argument.name: argument.annotation for argument in arguments}
        return command

    return decorate


@dataclass(frozen=True)
class _Flag:
    """One field. The command line only gathers its text; the spec validates the value."""

    name: str
    field: FieldInfo
    help: str | None

    @property
    def spelling(self) -> str:
        return _SPELLINGS.get(self.name, "--" + self.name.replace("_", "-"))

    def argument(self, positional: bool) -> Argument:
        """The flag as a parameter of a command's function."""
        kind: Any
        if self._takes(dict, Mapping):
            kind, metavar, note = list[str], "KEY=VALUE", " Repeatable."
        elif self._takes(list, tuple):
            kind, metavar, note = list[str], "TEXT", " Repeatable."
        elif self._takes(bool):
            kind, metavar, note = bool, None, ""
        else:
            kind, metavar, note = str, "N" if self._takes(int, float) else "TEXT", self._default()
        described = Parameter(
            name=self.name.upper() if positional else self.spelling,
            help=self.help or f"{self.field.description}{note}",
            show_default=False if positional else None,
            metavar=None if positional else metavar,
            json_list=False,
        )
        default = self.field.default if positional else False if kind is bool else None
        return Argument(
            self.name,
            Argument.POSITIONAL_ONLY if positional else Argument.KEYWORD_ONLY,
            default=Argument.empty if positional and self.field.is_required() else default,
            annotation=Annotated[kind if positional or kind is bool else kind | None, described],
        )

    def read(self, given: Any) -> Any:
        """The field's value, from what was typed."""
        if self._takes(dict, Mapping):
            return read_assignments(self.spelling, given)
        if self.name.endswith(("wrappers", "callbacks")):
            return [read_value(text) for text in given]
        value = read_value(given) if self._takes(int, float) else given
        return value if type(value) in (int, float) else given

    def _takes(self, *types: type) -> bool:
        return not _types_in(self.field.annotation).isdisjoint(types)

    def _default(self) -> str:
        default = self.field.default
        return f" Default: {default}." if isinstance(default, str | int | float) else ""


def _types_in(annotation: Any) -> set[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _types_in(arguments[0])
    if origin in (Union, UnionType):
        return set().union(*map(_types_in, arguments))
    return {origin or annotation}

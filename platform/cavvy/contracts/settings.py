"""Settings: frozen models whose fields are structural, per member, or the name of a part."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WrapValidator

from cavvy.references.objects import load_object, name_object


class Linear(float):
    """A value that falls to zero over the run, written `lin_0.001`."""


def _read_schedule(value: Any, as_float: Callable[[Any], float]) -> float:
    if isinstance(value, str) and value.lower().startswith("lin_"):
        return Linear(as_float(value[4:]))
    return value if isinstance(value, Linear) else as_float(value)


def _write_schedule(value: float) -> float | str:
    return f"lin_{float(value)}" if isinstance(value, Linear) else value


def _read_function(value: Any) -> str:
    reference = name_object(value)
    if not callable(load_object(reference)):
        raise ValueError(f"'{reference}' is not a function")
    return reference


Schedule = Annotated[float, WrapValidator(_read_schedule), PlainSerializer(_write_schedule)]
"""The type of a per-member setting that also accepts `lin_VALUE`."""

Function = Annotated[str, BeforeValidator(_read_function)]
"""The type of a setting that names a user's function. `load_object` gives the function."""


class Settings(BaseModel):
    """The base of every plugin's settings."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    unprefixed: ClassVar[frozenset[str]] = frozenset()
    """Fields of a part that users write without the part's prefix, to keep a well-known name."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name in cls.model_fields:
            if name != name.lower():
                raise TypeError(
                    f"Name the setting '{name}' in lower case. Users may then write it in any."
                )

    def needs_steps(self) -> list[str]:
        """The fields that follow the run's progress, and so need a budget in steps."""
        return [name for name, value in self if isinstance(value, Linear)]

    def for_trained_start(self) -> dict[str, Any]:
        """The fields to change, unless the user has set them, when a run starts from weights."""
        return {}

    def for_league(self, spaces: Any) -> dict[str, Any]:
        """The fields to change, unless the user has set them, for a league in these `Spaces`."""
        return {}


@dataclass(frozen=True)
class PerMember:
    """Marks a field that may differ within a cohort."""


@dataclass(frozen=True)
class Added:
    """Marks a field that older runs and policies lack. They keep the value that held `before`."""

    before: Any


@dataclass(frozen=True, eq=False)
class Part:
    """Marks a field that names another plugin."""

    kind: str
    needs: type | None
    settings: Mapping[str, Any]
    like: str | None
    for_any: Mapping[str, Any]


def structural(default: Any, description: str, **bounds: Any) -> Any:
    """A field that all members of a cohort share. `bounds` are pydantic's, such as `ge=1`."""
    return Field(default, description=description, **bounds)


def per_member(default: Any, description: str, **bounds: Any) -> Any:
    """A number that members may differ in. Read it as a tensor, from `self.values`."""
    field = structural(default, description, **bounds)
    field.metadata.append(PerMember())
    return field


def part(
    kind: str,
    default: str | None,
    description: str,
    *,
    needs: type | None = None,
    settings: Mapping[str, Any] | None = None,
    like: str | None = None,
    for_any: Mapping[str, Any] | None = None,
) -> Any:
    """A field that names a plugin of `kind`, whose own settings users reach with dotted keys.

    `needs` is a contract that the plugin must meet. `settings` replace the default plugin's own
    defaults, and `for_any` those of whichever plugin has such settings. With `like`, the part is a
    twin of that earlier part until the user says otherwise.
    """
    field = structural(default, description)
    field.metadata.append(Part(kind, needs, settings or {}, like, for_any or {}))
    return field

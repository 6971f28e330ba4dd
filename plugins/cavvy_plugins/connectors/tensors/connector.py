"""The `torch:` prefix."""

from collections.abc import Mapping
from typing import Any

from cavvy import InputError
from cavvy.contracts import Connector
from cavvy.inputs import spelled
from cavvy_plugins.connectors import vectors
from cavvy_plugins.connectors.tensors.classic import Acrobot, CartPole, Pendulum

_ENVIRONMENTS = {own.twin: own for own in (CartPole, Pendulum, Acrobot)}


class Torch(Connector):
    """CartPole, Pendulum and Acrobot as tensors on the agent's device: `torch:CartPole-v1`."""

    def vector(self, name: str, arguments: Mapping[str, Any], count: int, device: str) -> Any:
        if name not in _ENVIRONMENTS:
            raise InputError(f"There is no torch:{name}, only {', '.join(_ENVIRONMENTS)}.")
        return vectors.from_factory(_ENVIRONMENTS[name], arguments, count, device)

    def spelling(self, name: str) -> str:
        return spelled(name, _ENVIRONMENTS)

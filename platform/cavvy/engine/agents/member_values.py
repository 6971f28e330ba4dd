"""The settings that differ from member to member, as the tensors that an agent's parts read."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cavvy.contracts import Progress, Values
from cavvy.contracts.settings import Linear, PerMember
from cavvy.registry.choices import Choice, marked


class MemberValues:
    """Everything is kept under the prefix of its part, and changed in place."""

    def __init__(self, choices: Sequence[Choice], device: torch.device, progress: Progress) -> None:
        self._device, self._progress = device, progress
        self.tensors = {prefix: Values() for prefix, _ in choices[0].walk()}
        self.settings: dict[str, list[Any]] = {prefix: [] for prefix in self.tensors}
        self._schedules: list[tuple[Tensor, Tensor, Tensor]] = []
        self.retune(choices)

    def retune(self, choices: Sequence[Choice]) -> None:
        self._schedules = []
        by_member = [dict(choice.walk()) for choice in choices]
        for prefix, values in self.tensors.items():
            each = self.settings[prefix]
            each[:] = [parts[prefix].settings for parts in by_member]
            for name in marked(type(each[0]), PerMember):
                given = [getattr(settings, name) for settings in each]
                if not isinstance(given[0], int | float):
                    continue
                start = self._column([float(value) for value in given])
                tensor = vars(values).setdefault(name, start.clone()).copy_(start)
                if any(falls := [isinstance(value, Linear) for value in given]):
                    self._schedules.append((tensor, start, start * self._column(falls)))
        self.follow_schedules()

    def follow_schedules(self) -> None:
        for tensor, start, fall in self._schedules:
            torch.sub(start, fall, alpha=self._progress.fraction, out=tensor)

    def _column(self, values: Sequence[float]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device).view(-1, 1, 1)

"""What the collector asks of a batch, and the bookkeeping that is the same for every kind."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts import PolicyInput, Steps
from cavvy.engine.collection import Collection, Fault, FinishedEpisode, blames_environment
from cavvy.engine.envs.answers import CRITIC
from cavvy.engine.episodes import Ledger

NO_LEGAL_ACTION = "the action mask left no legal action"


class Rules(NamedTuple):
    cap: int | None
    """Where to cut an episode."""
    info_keys: Sequence[str]
    keeps_infos: bool
    outlasts_faults: bool


class Source:
    """Serves one collection at a time: `begin`, then `inputs` and `step` in turn, then `record`."""

    collection: Collection

    def __init__(self, episodes: Ledger, device: torch.device, rules: Rules) -> None:
        self._ledger, self._device, self._rules = episodes, device, rules
        self._notes_infos = bool(rules.info_keys or rules.keeps_infos)
        spaces = episodes.spaces
        self._actions, self._width = spaces.actions, episodes.shape[1] * spaces.n_agents
        leaves, of_critic = (
            spaces.observations.leaves,
            spaces.critic.leaves if spaces.critic else [],
        )
        self._keys, self._critic_keys = [f.key for f in leaves], [f.key for f in of_critic]
        self._floats = {
            leaf.key: f"the observation's '{leaf.key}'" if leaf.path else "the observation"
            for leaf in leaves
            if leaf.dtype.kind == "f"
        }
        self._floats |= {
            CRITIC + leaf.key: f"the critic's '{leaf.key}'"
            for leaf in of_critic
            if leaf.dtype.kind == "f"
        }

    def begin(self, collection: Collection) -> None:
        raise NotImplementedError

    def inputs(self) -> PolicyInput:
        """What the policy is to act on, raw and without memory."""
        raise NotImplementedError

    def step(self, time: int, action: Tensor) -> None:
        raise NotImplementedError

    def is_idle(self) -> bool:
        """Whether further steps are known to be of no use."""
        raise NotImplementedError

    def record(self, memory: Tensor | None) -> Steps:
        raise NotImplementedError

    def _fields(self, columns: dict[str, Tensor], prefix: str = "") -> dict[str, Any]:
        """What the policy and the critic see, under the names of a record's fields."""
        if not self._critic_keys and len(columns) == len(self._keys):
            return {prefix + "observation": columns}
        critic = {key: columns[CRITIC + key] for key in self._critic_keys}
        own = {key: columns[key] for key in self._keys}
        return {prefix + "observation": own, prefix + "critic_observation": critic or None}

    def _note(self, infos: Sequence[dict[str, Any]]) -> None:
        for key in self._rules.info_keys:
            self.collection.infos += [
                (row // self._width, key, info[key])
                for row, info in enumerate(infos)
                if key in info
            ]
        if self._rules.keeps_infos:
            self.collection.all_infos.append([_kept(info) for info in infos])

    def _note_endings(
        self, time: int, rows: list[int], capped: Any, infos: Sequence[dict[str, Any]]
    ) -> None:
        width, lengths = self._ledger.shape[1], self._ledger.lengths
        for row in rows:
            total, each = self._returns(row)
            was_capped = capped is not None and bool(capped[row])
            self.collection.endings.append(
                FinishedEpisode(
                    row // width,
                    row % width,
                    time,
                    total,
                    lengths.item(row),
                    was_capped,
                    dict(infos[row]),
                    each,
                )
            )

    def _returns(self, row: int) -> tuple[float, dict[int, float]]:
        return self._ledger.returns.item(row), {}

    def _fail(self, time: int, bad: NDArray[Any], problem: str) -> None:
        ledger = self._ledger
        for row in (bad & ledger.live).nonzero()[0].tolist():
            member, env = divmod(row, ledger.shape[1])
            if self._rules.outlasts_faults and blames_environment(problem):
                self.collection.lost.append((member, Fault(env, time, problem)))
                ledger.stop(slice(row, row + 1))
            else:
                self.collection.faults.setdefault(member, Fault(env, time, problem))
                ledger.stop_member(member)


def _kept(info: dict[str, Any]) -> dict[str, Any]:
    """A copy, since an environment may reuse its dictionary and arrays, without Cavvy's keys."""
    return {
        key: value.copy() if isinstance(value, np.ndarray) else value
        for key, value in info.items()
        if not str(key).startswith("cavvy.")
    }

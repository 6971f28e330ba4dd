"""A session's environment, in the process that holds nothing else."""

import contextlib
import faulthandler
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts import Outcome
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.looped import Looped
from cavvy.errors import RunError, describe
from cavvy.feedback.versus import Versus
from cavvy.references.objects import search_in
from cavvy.registry.arguments import as_json
from cavvy.registry.catalog import Catalog

_WARM_UP_SECONDS, _MOST_WARM_UPS, _STEADY = 2, 40, 5


@dataclass(frozen=True, kw_only=True, eq=False)
class Moment:
    """What a person sees after a reset or a step."""

    observation: dict[str, NDArray[Any]]
    """Raw leaves, as an episode has them."""
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    mask: NDArray[Any] | None
    """Which actions are legal now, if the environment says."""
    frame: NDArray[Any] | None
    """An RGB picture, if the environment can render."""
    mission: str | None

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


class Played:
    """One environment, which is rendered if it can be."""

    def __init__(
        self,
        env_config: EnvConfig,
        plugins: Sequence[str],
        folders: Sequence[str],
        opponent: str | None,
        seat: str | None,
        seed: int,
    ) -> None:
        for folder in folders:
            search_in(Path(folder))
        catalog = Catalog(plugins)
        self._versus = None
        if opponent or seat or (spaces := env_config.spaces(catalog)).seats:
            self._versus = game = Versus(env_config, plugins, opponent or "random", seat, seed)
            env_config, catalog, spaces = game.env_config, game.catalog, game.spaces
        self._spaces = spaces
        drawn = replace(env_config, arguments=env_config.arguments | {"render_mode": "rgb_array"})
        self._renders = False
        with contextlib.suppress(Exception), contextlib.ExitStack() as unless_kept:
            self._env = drawn.make(catalog)
            unless_kept.callback(self._env.close)  # It may be the only one that can be open.
            self._renders = self._warm_up()
            if self._renders:
                unless_kept.pop_all()
        if not self._renders:
            self._env = env_config.make(catalog)
        if self._versus:
            self._versus.sit(self._env)
        self._looped = self._versus or Looped([self._env], self._spaces)

    def describe(self) -> tuple[dict[str, Any], float, int, str | None]:
        """Its spaces, its frames a second, its process, and in a game the person's seat."""
        rate = self._env.metadata.get("render_fps") or 30
        seat = self._versus.seat if self._versus else None
        return self._spaces.to_json(), rate, os.getpid(), seat

    def play(self, call: str, argument: Any, patience: float) -> Moment:
        # A call that hangs in C holds up the thread that ends this process along with its parent.
        faulthandler.dump_traceback_later(patience + 1, exit=True)
        try:
            return self._moment(getattr(self._looped, call)([0], [argument]))
        finally:
            faulthandler.cancel_dump_traceback_later()

    def close(self) -> None:
        self._looped.close()

    def _warm_up(self) -> bool:
        """Render first states until that gets no faster, and say whether it gives pictures.

        MiniGrid draws each kind of tile when it first occurs, which can hold a step up for 150 ms.
        """
        costs: list[float] = []
        deadline = time.process_time() + _WARM_UP_SECONDS
        for seed in range(_MOST_WARM_UPS):
            self._env.reset(seed=seed)
            started = time.process_time()
            if self._render().shape[2:] != (3,):
                return False
            costs.append(time.process_time() - started)
            is_steady = len(costs) >= _STEADY and max(costs[-_STEADY:]) < min(costs) + 0.005
            if is_steady or started > deadline:
                break
        return True

    def _moment(self, outcome: Outcome) -> Moment:
        observation = {key: leaf[0, ...] for key, leaf in outcome.observation.items()}
        for name, values in {"reward": outcome.reward, **observation}.items():
            if np.isnan(values).any() or (name == "reward" and np.isinf(values).any()):
                raise RunError(f"The environment's '{name}' is not finite.")
        try:
            frame = self._render() if self._renders else None
        except Exception as error:
            raise RunError(f"The environment's render failed: {describe(error)}") from error
        has_mission = not self._versus and self._env.has_wrapper_attr("mission")
        mission = has_mission and self._env.get_wrapper_attr("mission")
        return Moment(
            observation=observation,
            reward=float(outcome.reward[0]),
            terminated=bool(outcome.terminated[0]),
            truncated=bool(outcome.truncated[0]),
            info=as_json(outcome.infos[0]),
            mask=None if outcome.mask is None else outcome.mask[0],
            frame=frame,
            mission=mission if isinstance(mission, str) else None,
        )

    def _render(self) -> NDArray[Any]:
        return np.asarray(self._env.render(), np.uint8)

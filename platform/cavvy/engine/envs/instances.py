"""The instances of a vector environment that a batch is made of, and what can be saved of them."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from cavvy.engine.envs.config import SEARCHING, EnvConfig, episode_seed
from cavvy.engine.envs.copies import Copy, Use
from cavvy.engine.envs.state import EnvState
from cavvy.engine.envs.steering import Request
from cavvy.engine.envs.vector.batch import Vectors
from cavvy.engine.envs.vector.conventions import LEGAL
from cavvy.engine.processes.watchdog import close_all, guarded
from cavvy.errors import CavvyError, InputError
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces
from cavvy.stacked import Members, pack, unpack

_SHORTEST_TRIAL, _LONGEST_TRIAL = 256, 1100


class Instance(Copy):
    """Its attributes are written to only if the probe has seen that work. A simulator in C may
    hold on to the arrays that it began with.
    """

    def __init__(
        self, env_config: EnvConfig, catalog: Catalog, use: Use, count: int, device: str
    ) -> None:
        make = functools.partial(env_config.make_vector, catalog, count, device)
        super().__init__(env_config, catalog, use, make)

    def renew(self, use: Use) -> bool:
        """One that has changed is built again, unless it is all that the process can have."""
        is_lasting = self._traits.is_isolated
        is_changed = self._is_used and (self._traits.carries_state or self.has_drifted())
        is_new = self._built_with in (None, use.seed) and not self._steering and not is_changed
        self._begin(use)
        return is_new or is_lasting

    def has_drifted(self) -> bool:
        return bool(self._state) and super().has_drifted()

    def steer(self, request: Request) -> Any:
        answer = super().steer(request)
        self._steering.next_episode()
        return answer

    def state(self) -> dict[str, Any] | None:
        own = super().state()
        if own and not self._traits.saves_episodes:
            own["now"] = {path: own["now"][path] for path in own["now"] if self._lasts(path)}
        generators = self._generators and self._generators.state()
        return own and own | {"start": {}, "adopted": {}, "generators": generators}

    def before_replay(self, saved: dict[str, Any] | None) -> None:
        with guarded("reset"):
            self.reset([0] * self.count if self.has_independent_copies else 0)
        for request in (saved or {}).get("steering", {}).get("earlier", ()):
            self.steer(Request(*request))

    def after_replay(self, saved: dict[str, Any] | None) -> list[str]:
        if not (self._state and saved):
            return self._traits.carried
        with guarded("load_state_dict"):
            (self._state.load if self._traits.saves_episodes else self._state.set)(saved["now"])
        if self._generators and saved["generators"]:
            self._generators.restore(saved["generators"])
        lost = [path for path in self._traits.carried if not self._lasts(path)]
        return [] if self._traits.saves_episodes else lost

    def _lasts(self, path: str) -> bool:
        """Whether it is safe to put back, though the episodes cannot be."""
        value = self._state.get([path]).get(path) if self._state else None
        is_number = isinstance(value, int | float | str) and path in self._traits.carried
        return is_number or path in self._traits.statistics or path.endswith(".state_dict")

    def _new_state(self, use: Use) -> EnvState | None:
        if self._traits.is_isolated and not (use.is_steered or self._traits.statistics):
            return None
        with guarded("constructor"):
            return EnvState(self.env)


class Instances:
    """Those of one batch. They are kept for the next batch of that shape."""

    def __init__(self, env_config: EnvConfig, plugins: Sequence[str], spaces: Spaces) -> None:
        self._env_config, self._catalog, self._spaces = env_config, Catalog(plugins), spaces
        self._held: list[Instance] = []

    def batch(self, uses: Sequence[Use], width: int, device: torch.device) -> Vectors:
        """For members with `width` rows each."""
        config, traits = self._env_config, self._env_config.traits
        is_own = traits.vector == "each member" or (
            traits.vector == "each cohort" and uses[0].is_steered
        )
        is_shared = not is_own and len(uses) > width
        if is_shared and traits.statistics:
            raise InputError(
                f"The members share one {display_name(config.reference)}, so a wrapper that "
                "normalises would mix them. Use the settings normalize_observations and "
                "scale_rewards in its place.",
                "wrappers",
            )
        size = len(uses) if is_shared else width
        if self._held and self._held[0].count != size:
            if traits.is_isolated and self._held[0].count > size:
                size = self._held[0].count
            else:
                self.close()
        for number, use in enumerate(firsts := uses[::size]):
            if number == len(self._held) or not self._held[number].renew(use):
                close_all(self._held[number : number + 1])
                new = Instance(config, self._catalog, use, size, str(device))
                self._held[number : number + 1] = [new]
        options = config.frame_stack, config.frame_padding, traits.saves_episodes
        batch = Vectors(self._held[: len(firsts)], self._spaces, len(uses), device, *options)
        batch.has_copies = is_own or (traits.is_isolated and not is_shared)
        return batch

    def close(self) -> None:
        close_all(self._held)
        self._held = []


def saves_episodes(env_config: EnvConfig, plugins: Sequence[str], spaces: Spaces) -> bool:
    """Whether a second instance, given a first one's saved state, plays on as that does.

    They play at least until an episode has ended, since a generator may show only then.
    """
    config = replace(env_config, traits=replace(env_config.traits, saves_episodes=True))
    cpu, rows, noise = torch.device("cpu"), [0, 1], Members([0])

    def action(batch: Vectors) -> torch.Tensor:
        mask = batch.seen.get(LEGAL)
        mask = None if mask is None else mask[None, None]
        return spaces.actions.random(noise, "probe", 1, len(rows), mask=mask)[0, 0]

    with contextlib.ExitStack() as stack, contextlib.suppress(CavvyError):
        first, second = (
            stack.enter_context(contextlib.closing(Instances(config, plugins, spaces))).batch(
                [Use(0)] * len(rows), len(rows), cpu
            )
            for _ in range(2)
        )
        first.reset({0: [episode_seed(SEARCHING, -3, row) for row in rows]})
        for taken in range(1, 9):  # To the middle of an episode, where a new instance is not.
            first.step(action(first))
            if taken > 1 and not first.first.any():
                break
        [saved] = unpack(pack([first.each("state", rows)]))
        second.reset({0: rows})
        second.each("before_replay", rows, saved)
        if not second.restore(first.state()):
            return False
        second.each("after_replay", rows, saved)
        has_ended = False
        for taken in range(_LONGEST_TRIAL):
            chosen = action(first)
            ours, theirs = first.step(chosen), second.step(chosen)
            pairs = [*zip(first.seen.values(), second.seen.values(), strict=True)]
            pairs += zip(ours[3:7], theirs[3:7], strict=True)
            if not all(torch.equal(*pair) for pair in pairs):
                return False
            if has_ended and taken >= _SHORTEST_TRIAL:
                break
            has_ended |= bool(first.first.any())
        return True
    return False

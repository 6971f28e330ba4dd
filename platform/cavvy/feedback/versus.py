"""A game in which a person takes one seat, and a policy all the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cavvy.contracts import Outcome
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.teams.batch import LoopedTeams
from cavvy.engine.envs.teams.roles import ILLEGAL, SEEN, key_of, matching
from cavvy.engine.games.others import Seated
from cavvy.engine.games.seating import Seating
from cavvy.engine.games.seats import MASK, Seats
from cavvy.errors import InputError
from cavvy.policies.finding import find_policies
from cavvy.policies.in_games import as_opponent
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.runs import planning
from cavvy.spaces import Spaces
from cavvy.specs.jobs import Spec


class Versus:
    """The game is made as the policy knows it, but the person sees single frames."""

    def __init__(
        self, game: EnvConfig, plugins: Sequence[str], opponent: str, seat: str | None, seed: int
    ) -> None:
        policies = find_policies(opponent, Spec(plugins=list(plugins)), "opponent", only_best=True)
        self.catalog = catalog = Catalog(policies.plugins)
        choice = resolve(catalog, policies.agent, policies.members[0].settings)
        self.env_config = made = planning.env_config(
            game.reference, game.arguments, game.wrappers, choice
        )
        self._whole = whole = made.spaces(catalog)
        if len(whole.seats) < 2:
            raise InputError("This environment has one agent, and so no opponent.", "opponent")
        self.seat: str = matching(seat, whole.seats, "seat")[0] if seat else whole.seats[0]
        self._place = whole.seats.index(self.seat)
        found = [as_opponent(policies, made, whole, "opponent")]
        self._opponent = Seated.of_opponents(found, catalog, [seed], whole, 1, torch.device("cpu"))
        self._role = next(
            (name for name, own in whole.roles.items() if self.seat in own.agents), ""
        )
        self._is_stacked = choice.of_policy(self._role).flat()["frame_stack"] > 1
        single = [replace(own, frame_stack=1) for own in made.castings]
        plain = replace(made, frame_stack=1, castings=single).spaces(catalog)
        self.spaces: Spaces = plain.roles[self._role].spaces if self._role else plain
        self.spaces.critic = None  # A demonstration holds only what the person saw.

    def sit(self, env: Any) -> None:
        self._seats = seats = Seats(LoopedTeams([env], self._whole.whole), self._whole, [0])
        own = np.arange(len(self._whole.seats)) == self._place
        seats.opponents, seats.seating_of = self._opponent, lambda *_: Seating(own, own, own)

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        return self._as_seen(self._seats.reset(slots, seeds))

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        own, whole = self.spaces.actions.from_env(actions), self._whole
        row = np.zeros((1, whole.actions.size), np.float32 if self._role else own.dtype)
        row[:, : own.shape[1]] = own
        return self._as_seen(self._seats.step(slots, row[:, None] if whole.agents else row))

    def close(self) -> None:
        self._seats.close()

    def _as_seen(self, outcome: Outcome) -> Outcome:
        arrays = {k: own[:, self._place] for k, own in self._seats.arrays.items() if own.ndim > 1}
        seen, role = {}, self._role
        for leaf in self.spaces.observations.leaves:
            frames = arrays[key_of(role, SEEN, leaf.path) if role else leaf.key]
            seen[leaf.key] = (frames[:, -1] if self._is_stacked else frames).copy()
        mask = None
        if self.spaces.masked:
            mask = arrays[key_of(role, ILLEGAL)] == 0 if role else arrays[MASK].copy()
        return replace(outcome, observation=seen, mask=mask, infos=[{}])

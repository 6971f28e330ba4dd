"""Many copies of an environment, stepped in a loop or shared out among processes."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts import Environments, Outcome, TeamEnv
from cavvy.engine.pulse import CALL
from cavvy.engine.recipe import Recipe
from cavvy.engine.team_environments import LoopedTeams, flat_mask
from cavvy.engine.watchdog import begin, close_all, explain, guarded
from cavvy.engine.workers import Host, Worker, call_all
from cavvy.outages import Raised
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces

# A round trip to another process costs about 0.2 ms, so only slower batches are worth sharing.
_WORTH_SHARING_SECONDS = 1e-3


def open_environments(
    recipe: Recipe,
    plugins: Sequence[str],
    spaces: Spaces,
    seeds: Sequence[int],
    processes: int = 1,
    only_if_slow: bool = False,
) -> Environments:
    """A slot for each seed. Every episode is seeded, so `processes` never changes a result."""
    catalog = Catalog(plugins)
    batch = None if spaces.agents else recipe.batch(catalog, spaces, seeds)
    if batch is not None:
        return _Guarded(batch)
    processes = min(processes, len(seeds))
    if processes > 1 and only_if_slow:
        slow = _step_seconds(recipe, catalog) * len(seeds) > _WORTH_SHARING_SECONDS
        processes = processes if slow else 1
    if processes > 1:
        return SharedOut(recipe, plugins, spaces, len(seeds), processes)
    return _looped(recipe, plugins, spaces, len(seeds))


def _looped(recipe: Recipe, plugins: Sequence[str], spaces: Spaces, count: int) -> Environments:
    catalog = Catalog(plugins)
    envs = [recipe.make(catalog) for _ in range(count)]
    return LoopedTeams(envs, spaces) if spaces.agents else Looped(envs, spaces)


class _Guarded:
    """A connector's own batch."""

    def __init__(self, batch: Environments) -> None:
        self._batch = batch

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        with guarded("reset"):
            return self._batch.reset(slots, seeds)

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        with guarded("step"):
            return self._batch.step(slots, actions)

    def close(self) -> None:
        close_all([self._batch])


class Looped:
    """Ordinary Gymnasium environments in this process."""

    def __init__(self, envs: Sequence[Any], spaces: Spaces) -> None:
        self._envs = envs
        self._steps = [env.step for env in self._envs]
        self._spaces = spaces
        leaves = spaces.observations.leaves
        self._only_key = None if leaves[0].path else leaves[0].key

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        def reset(slot: int, seed: int) -> tuple[Any, ...]:
            observation, info = self._envs[slot].reset(seed=seed)
            return observation, 0.0, False, False, info

        return self._run("reset", slots, map(reset, slots, seeds))

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        steps = self._steps
        return self._run("step", slots, (steps[s](a) for s, a in zip(slots, actions, strict=True)))

    def close(self) -> None:
        close_all(self._envs)

    def _run(self, call: str, slots: Sequence[int], results: Any) -> Outcome:
        """Copy each observation as it comes, since an environment may reuse its array."""
        arrays = self._spaces.observations.allocate(len(slots))
        only = arrays.get(self._only_key or "")
        rows: list[Any] = []
        pulse = begin(call, rows)
        try:
            for row, result in enumerate(results):
                if only is not None:
                    only[row] = result[0]
                else:
                    for leaf in self._spaces.observations.leaves:
                        arrays[leaf.key][row] = leaf.read(result[0])
                rows.append(result)
            if len(rows[0]) != 5:
                raise TypeError("step must return observation, reward, terminated, truncated, info")
            _, rewards, terminated, truncated, infos = zip(*rows, strict=True)
            if (
                not self._spaces.masked
                and "action_mask" in infos[0]
                and self._spaces.actions.choices
            ):
                raise ValueError("info has an action_mask here, so reset's info needs one too")
            return Outcome(
                arrays,
                np.array(rewards, np.float64).reshape(len(slots)),
                np.array(terminated, bool).reshape(len(slots)),
                np.array(truncated, bool).reshape(len(slots)),
                self._masks(slots, infos, terminated) if self._spaces.masked else None,
                list(infos),
            )
        except BaseException as error:
            explain(call, error)
            raise
        finally:
            pulse[CALL] = 0

    def _masks(
        self, slots: Sequence[int], infos: Sequence[dict[str, Any]], terminated: Sequence[Any]
    ) -> NDArray[Any]:
        masks = np.ones((len(slots), sum(self._spaces.actions.choices)), bool)
        for row, (slot, info) in enumerate(zip(slots, infos, strict=True)):
            if terminated[row]:  # Nobody acts there, and an environment may have no answer.
                continue
            mask = info.get("action_mask")
            if mask is None and self._envs[slot].has_wrapper_attr("action_masks"):
                mask = self._envs[slot].get_wrapper_attr("action_masks")()
            if mask is not None:
                masks[row] = flat_mask(mask, masks.shape[1])
        return masks


class SharedOut:
    """Slots dealt round among this process and some children, which step at the same time."""

    def __init__(
        self, recipe: Recipe, plugins: Sequence[str], spaces: Spaces, count: int, processes: int
    ) -> None:
        self._hosts = [Host(), *(Worker(__name__, threads=1) for _ in range(processes - 1))]
        try:
            for host in self._hosts:
                host.prepare([asdict(replace(recipe, registration=None)), plugins])
            call_all(
                [
                    (host, 0, _looped, recipe, plugins, spaces, len(range(share, count, processes)))
                    for share, host in enumerate(self._hosts)
                ]
            )
        except BaseException:
            self.close()
            raise

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        return self._call("reset", slots, seeds)

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        return self._call("step", slots, actions)

    def close(self) -> None:
        for host in self._hosts:
            host.close()

    def _call(self, method: str, slots: Sequence[int], values: Any) -> Outcome:
        processes = len(self._hosts)
        calls, order = [], []
        for share, host in enumerate(self._hosts):
            if rows := [row for row, slot in enumerate(slots) if slot % processes == share]:
                own_slots = [slots[row] // processes for row in rows]
                calls.append((host, 0, method, own_slots, [values[row] for row in rows]))
                order += rows
        parts: list[Outcome] = call_all(calls)
        back = np.argsort(order)

        def join(arrays: list[Any]) -> Any:
            return None if arrays[0] is None else np.concatenate(arrays)[back]

        infos = [info for part in parts for info in part.infos]
        return Outcome(
            {key: join([part.observation[key] for part in parts]) for key in parts[0].observation},
            join([part.reward for part in parts]),
            join([part.terminated for part in parts]),
            join([part.truncated for part in parts]),
            join([part.mask for part in parts]),
            [infos[row] for row in back],
        )


def _step_seconds(recipe: Recipe, catalog: Catalog) -> float:
    """The median time of a few random steps, or 0 if the environment rejects them."""
    times = []
    with recipe.made(catalog) as env, contextlib.suppress(Raised):
        is_team, is_over = isinstance(env, TeamEnv), True
        for number in range(9):
            if is_over:
                with guarded("reset"):
                    env.reset(seed=0)
            with guarded("step"):
                space = env.action_space(env.agents[0]) if is_team else env.action_space
                space.seed(number)
                action = dict.fromkeys(env.agents, space.sample()) if is_team else space.sample()
                start = time.perf_counter()
                _, _, terminated, truncated, _ = env.step(action)
                times.append(time.perf_counter() - start)
                is_over = not env.agents if is_team else bool(terminated or truncated)
    return float(np.median(times or [0.0]))

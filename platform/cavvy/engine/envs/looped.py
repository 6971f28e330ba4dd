"""Ordinary Gymnasium environments in this process, stepped in a loop."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts import Outcome, TeamEnv
from cavvy.engine.envs.answers import (
    CRITIC,
    allocate,
    flat_mask,
    numbers,
    require_categories,
    write_leaf,
)
from cavvy.engine.envs.filming import explain_missing
from cavvy.engine.envs.layers import TRUE_REWARD
from cavvy.engine.processes.status import CALL
from cavvy.engine.processes.watchdog import begin, close_all, explain
from cavvy.spaces import Spaces


class Looped:
    """Implements `Environments`. `each` does what `map` does."""

    def __init__(self, envs: Sequence[Any], spaces: Spaces, each: Any = map) -> None:
        self._envs, self._map = envs, each
        self._steps = [env.step for env in self._envs]
        self._spaces = spaces
        expects_masks = spaces.masked or spaces.mask_leaves or spaces.ignores_masks
        self._refuses_masks = spaces.actions.choices and not expects_masks
        self._leaves = leaves = spaces.observations.leaves
        is_one_array_of_floats = not leaves[0].path and leaves[0].dtype.kind == "f"
        self._only_key = leaves[0].key if is_one_array_of_floats else None

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        def reset(slot: int, seed: int) -> tuple[Any, ...]:
            observation, info = self._envs[slot].reset(seed=seed)
            return observation, 0.0, False, False, info

        return self._run("reset", slots, self._map(reset, slots, seeds))

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        steps = [self._steps[slot] for slot in slots]
        return self._run("step", slots, self._map(operator.call, steps, actions))

    def close(self) -> None:
        close_all(self._envs)

    def _run(self, call: str, slots: Sequence[int], results: Any) -> Outcome:
        """Copy each observation as it comes, since an environment may reuse its array."""
        arrays = allocate(self._spaces, len(slots))
        only = arrays.get(self._only_key or "")
        rows: list[Any] = []
        status = begin(call, rows)
        try:
            for row, result in enumerate(results):
                if only is not None:
                    only[row] = result[0]
                else:
                    for leaf in self._leaves:
                        write_leaf(leaf, arrays[leaf.key], row, result[0])
                rows.append(result)
            if len(rows[0]) != 5:
                raise TypeError("step must return observation, reward, terminated, truncated, info")
            _, rewards, terminated, truncated, infos = zip(*rows, strict=True)
            if self._refuses_masks and "action_mask" in infos[0]:
                raise ValueError("info has an action_mask here, so reset's info needs one too")
            outcome = Outcome(
                arrays,
                numbers(rewards, "reward", np.float64),
                numbers(terminated, "terminated", bool),
                numbers(truncated, "truncated", bool),
                self._masks(slots, infos, terminated) if self._spaces.masked else None,
                list(infos),
            )
            for leaf in self._spaces.critic.leaves if self._spaces.critic else ():
                for row, info in enumerate(infos):
                    write_leaf(leaf, arrays[CRITIC + leaf.key], row, info[TeamEnv.CRITIC])
            if only is None:
                require_categories(self._leaves, arrays, outcome.terminated)
            if TRUE_REWARD in infos[0]:
                outcome.score = numbers([info[TRUE_REWARD] for info in infos], "reward", np.float64)
            return outcome
        except BaseException as error:
            explain_missing(error)
            explain(call, error)
            raise
        finally:
            status[CALL] = 0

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

"""A small cooperative game, with an agent that leaves early and one that joins late."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ENV = f"pettingzoo:{__file__}"
SHIFTS = {"scout": range(2), "anchor": range(4), "closer": range(3, 4)}
BEST = {"scout": 2.0, "anchor": 4.0, "closer": 1.0}


def right_action(cue, agent):
    return 3 if agent == "anchor" else cue


class Relay(ParallelEnv):
    """All see one cue. Each active agent earns the share of them that answer it rightly.

    An observation is the one-hot cue and the time. The anchor should hold still with action 3,
    and the others name the cue. Naming the next cue is illegal.
    """

    metadata: ClassVar = {"name": "relay", "render_fps": 4}
    possible_agents: ClassVar = list(SHIFTS)
    state_space = spaces.Box(0, 4, (2,))

    def __init__(self, cut=False, nan_at=None, render_mode=None):
        self.cut, self.nan_at, self.render_mode = cut, nan_at, render_mode

    def observation_space(self, agent):
        return spaces.Box(0, 4, (4,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def state(self):
        return np.array([self.cue, np.nan if self.time == self.nan_at else self.time], np.float32)

    def render(self):
        return np.full((16, 16, 3), 50 * self.time, np.uint8)

    def reset(self, seed=None, options=None):
        self.random, self.time = np.random.default_rng(seed), 0
        return self._show([])

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        right = {agent: right_action(self.cue, agent) for agent in actions}
        assert (self.cue + 1) % 3 not in actions.values(), "illegal action"
        self.time += 1
        observations, infos = self._show(actions)
        gone = {agent: agent not in self.agents for agent in observations}
        is_cut = self.cut and not self.agents
        rewards = dict.fromkeys(actions, np.mean([actions[a] == right[a] for a in actions]))
        terminated = {agent: own and not is_cut for agent, own in gone.items()}
        return observations, rewards, terminated, dict.fromkeys(gone, is_cut), infos

    def _show(self, acted):
        self.agents = [agent for agent, times in SHIFTS.items() if self.time in times]
        self.cue = int(self.random.integers(3))
        seen = np.append(np.eye(3)[self.cue], self.time).astype(np.float32)
        infos = {
            agent: {"action_mask": np.arange(4) != (self.cue + 1) % 3, "me": agent}
            for agent in [*acted, *self.agents]
        }
        return dict.fromkeys(infos, seen), infos


def parallel_env(**arguments):
    return Relay(**arguments)


def expert(state, observation):
    """It reads who it is from the end of its observation."""
    return None, right_action(observation[:3].argmax(), list(SHIFTS)[observation[4:].argmax()])

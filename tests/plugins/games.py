"""Small games whose right answers are known."""

import functools
import random
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


def named(name):
    return f"pettingzoo:{__file__}:{name}"


def heuristic(name):
    return f"heuristic:{__file__}:{name}"


class Nim(AECEnv):
    """Players take 1 to 3 sticks, and whoever takes the last one wins a point from each other.

    Whoever has just moved pays a `toll` to each of the others. `nan_at` spoils what the second
    player sees at that pile. `spare` possible agents never play.
    """

    metadata: ClassVar = {"name": "nim", "render_fps": 2}

    def __init__(self, pile=None, players=2, toll=0, nan_at=None, spare=0, render_mode=None):
        self.start, self.toll, self.nan_at, self.render_mode = pile, toll, nan_at, render_mode
        self.possible_agents = [f"player_{n}" for n in range(players + spare)]
        self.players = players

    def observation_space(self, agent):
        mask = spaces.MultiBinary(3)
        return spaces.Dict(observation=spaces.Box(0, 1, (13,)), action_mask=mask)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        seen = np.eye(13, dtype=np.float32)[self.pile]
        seen[0] = np.nan if self.pile == self.nan_at and agent == "player_1" else seen[0]
        return {"observation": seen, "action_mask": (np.arange(3) < self.pile).astype(np.int8)}

    def render(self):
        return np.full((16, 16, 3), 20 * self.pile, np.uint8)

    def reset(self, seed=None, options=None):
        self.pile = self.start or int(np.random.default_rng(seed).integers(5, 13))
        self.agents, self.agent_selection = self.possible_agents[: self.players], "player_0"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self._was_dead_step(action)
            return
        assert action < self.pile, "illegal action"
        self._cumulative_rewards[agent] = 0
        self.pile -= action + 1
        paid = self.toll - (self.pile == 0)
        self.rewards = dict.fromkeys(self.agents, paid) | {agent: -paid * (len(self.agents) - 1)}
        self.terminations = dict.fromkeys(self.agents, self.pile == 0)
        self.agent_selection = self.agents[(self.agents.index(agent) + 1) % len(self.agents)]
        self._accumulate_rewards()


def env(**arguments):
    return Nim(**arguments)


def nim_expert(state, observation):
    return None, max(int(observation[:13].argmax()) % 4 - 1, 0)


def take_one(state, observation):
    return None, 0


class Rounds(ParallelEnv):
    """Agents with `seen` and `done` spaces, who all act in each of `length` steps."""

    metadata: ClassVar = {"name": "rounds"}

    def observation_space(self, agent):
        return self.seen[agent]

    def action_space(self, agent):
        return self.done[agent]

    def reset(self, seed=None, options=None):
        self.possible_agents = self.agents = list(self.seen)
        self.random, self.time = np.random.default_rng(seed), 0
        self.begin()
        return self.observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert all(self.done[agent].contains(own) for agent, own in actions.items())
        rewards, self.time = self.play(actions), self.time + 1
        over = dict.fromkeys(self.agents, self.time == self.length)
        self.agents = [agent for agent in self.agents if not over[agent]]
        return self.observations(), rewards, over, dict.fromkeys(over, False), {}

    def begin(self):
        pass


class Pennies(Rounds):
    """Both name 0, 1 or 2, and `high` gains their difference and a `bonus`. So 2 is best."""

    possible_agents: ClassVar = ["high", "low"]
    seen: ClassVar = dict.fromkeys(possible_agents, spaces.Discrete(4))
    done: ClassVar = dict.fromkeys(possible_agents, spaces.Discrete(3))
    length = 3

    def __init__(self, bonus=0):
        self.bonus = bonus

    def observations(self):
        return dict.fromkeys(self.seen, self.time)

    def play(self, actions):
        lead = float(actions["high"] - actions["low"] + self.bonus)
        return {"high": lead, "low": -lead}


def always_two(state, observation):
    return None, 2


class Signal(Rounds):
    """`caller` sees a target of -0.5 or 0.5 and says a word. `runner` hears it, and aims."""

    possible_agents: ClassVar = ["caller", "runner"]
    seen: ClassVar = {"caller": spaces.Box(-1, 1, (1,)), "runner": spaces.Discrete(3, start=4)}
    done: ClassVar = {"caller": spaces.Discrete(2, start=5), "runner": spaces.Box(-1, 1, (2,))}
    length = 2

    def begin(self):
        self.target, self.word = self.random.choice([-0.5, 0.5]), 4

    def observations(self):
        return {"caller": np.array([self.target], np.float32), "runner": self.word}

    def play(self, actions):
        self.word = int(actions["caller"])
        hit = float(self.time == 1 and actions["runner"][0] * self.target > 0)
        return dict.fromkeys(actions, hit)


def honest_caller(state, observation):
    return None, 5 + int(observation[0] > 0)


class TwoStep(Rounds):
    """The game of the QMIX paper. The first agent chooses the second step's payoffs."""

    possible_agents: ClassVar = ["first", "second"]
    seen: ClassVar = dict.fromkeys(possible_agents, spaces.Discrete(3))
    done: ClassVar = dict.fromkeys(possible_agents, spaces.Discrete(2))
    payoffs: ClassVar = [[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]]
    length = 2

    def begin(self):
        self.stage = 0

    def observations(self):
        return dict.fromkeys(self.seen, self.stage)

    def play(self, actions):
        reward = self.payoffs[self.stage][actions["first"]][actions["second"]]
        self.stage = self.stage or 1 + int(actions["first"])
        return dict.fromkeys(actions, float(reward))


class Windfall(Rounds):
    """Each agent should name the cue that it sees, and the team gets the share who do: 4 at best.

    Each also sees its own luck, which lasts for the episode. The team's luck, times `spread`, is
    added to every reward. It drowns the cues for a critic that sees only one agent's.
    """

    possible_agents: ClassVar = ["first", "second", "third"]
    seen: ClassVar = dict.fromkeys(possible_agents, spaces.Box(-np.inf, np.inf, (6,)))
    done: ClassVar = dict.fromkeys(possible_agents, spaces.Discrete(4))
    length = 4

    def __init__(self, spread=0):
        self.spread = spread

    def begin(self):
        self.luck = self.random.normal(size=3)

    def observations(self):
        self.cues = self.random.integers(4, size=3)
        rows = np.column_stack([np.eye(4)[self.cues], self.luck, [self.time] * 3])
        return dict(zip(self.seen, rows.astype(np.float32), strict=True))

    def play(self, actions):
        right = np.mean([actions[agent] for agent in self.seen] == self.cues)
        return dict.fromkeys(actions, float(right + self.spread * self.luck.sum()))


LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@functools.cache
def _outcomes(board):
    """Of each move under best play, for the player whose marks are 1."""
    found = {}
    for cell in (cell for cell in range(9) if not board[cell]):
        after = (*board[:cell], 1, *board[cell + 1 :])
        has_won = any(all(after[own] == 1 for own in line) for line in LINES)
        replies = {} if has_won else _outcomes(tuple(-own for own in after))
        found[cell] = 1 if has_won else -max(replies.values(), default=0)
    return found


def perfect(state, observation):
    """At PettingZoo's tic-tac-toe. It draws lots among the best moves."""
    planes = observation["observation"].reshape(9, 2).astype(int)
    outcomes = _outcomes(tuple((planes[:, 0] - planes[:, 1]).tolist()))
    return None, random.choice([c for c, own in outcomes.items() if own == max(outcomes.values())])

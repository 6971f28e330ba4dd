"""A gridworld that is small enough to solve exactly, and an agent that does so."""

import gymnasium
import numpy as np
import torch

from cavvy.contracts import Agent, PolicyOutput, Steps

SIDE, HORIZON, GAMMA = 4, 60, 0.7
STATES = SIDE * SIDE
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0]])
CELLS = np.stack(np.divmod(np.arange(STATES), SIDE), axis=1)
NEXT = (CELLS[:, None] + MOVES).clip(0, SIDE - 1) @ [SIDE, 1]
TRUE_WEIGHTS = np.zeros(STATES)
TRUE_WEIGHTS[[3, 12, 5]] = [0.6, 0.6, -np.sqrt(0.28)]


class Grid(gymnasium.Env):
    """Every episode begins in a corner. A step pays the weight of the cell that it leaves."""

    observation_space = gymnasium.spaces.Discrete(STATES)
    action_space = gymnasium.spaces.Discrete(len(MOVES))
    _max_episode_steps = HORIZON

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.time = 0
        return 0, {}

    def step(self, action):
        reward, self.state = TRUE_WEIGHTS[self.state], int(NEXT[self.state, action])
        self.time += 1
        return self.state, reward, False, self.time == HORIZON, {}


def solve(reward):
    """The best action in each state, by value iteration."""
    value = np.zeros(STATES)
    for _ in range(200):
        value = reward + GAMMA * value[NEXT].max(1)
    return value[NEXT].argmax(1)


def walk(actions):
    """The episode in which these actions are taken, and the last of them ever after."""
    actions = [*actions, *[actions[-1]] * (HORIZON - len(actions))]
    states = [0]
    for action in actions:
        states.append(NEXT[states[-1], action])
    return {"observations": np.array(states), "actions": np.array(actions)}


def value_of(chances):
    """The exact discounted return of a policy, `[state, action]`, from the corner."""
    moves = np.zeros((STATES, STATES))
    np.add.at(moves, (np.arange(STATES)[:, None], NEXT), chances)
    return np.linalg.solve(np.eye(STATES) - GAMMA * moves, TRUE_WEIGHTS)[0]


class Exact(Agent):
    """Asks its reward source about every state, and solves for that reward."""

    steps_per_update = 1

    def __init__(self, context):
        super().__init__(context)
        self.register_buffer("table", torch.zeros(len(self.members), STATES, dtype=torch.int64))

    def act(self, inputs, greedy):
        return PolicyOutput(self.table.gather(1, inputs.raw["observation"][:, 0])[:, None, :, None])

    def learn(self, buffer):
        states = torch.arange(STATES).expand(len(self.members), 1, STATES)
        seen, no = {"observation": states}, torch.zeros_like(states, dtype=torch.bool)
        steps = Steps(
            observation=seen,
            first=no,
            action=torch.zeros_like(states).unsqueeze(-1),
            reward=no.float(),
            next_observation=seen,
            terminated=no,
            truncated=no,
            valid=~no,
        )
        rewards = self.context.view.reward(steps)[:, 0].double().numpy()
        self.table.copy_(torch.tensor(np.array([solve(own) for own in rewards])))
        return {"reward_loss": torch.tensor(np.linalg.norm(rewards, axis=1))}

"""For generated environments with any mix of habits, `evaluate` equals a plain loop."""

import random
import runpy

import numpy as np
import pytest
import torch

import cavvy
from cavvy.engine.envs.config import HELD_OUT, episode_seed

SOURCE = """
import random
import gymnasium, numpy as np, torch
from gymnasium import spaces

HABITS, LENGTH, PERIOD = {habits}, {length}, {period}
WORLD = {{"time": 0, "open": False, "resets": 0}}
BASE = 3e9 if "float64" in HABITS else 0


class Made(gymnasium.Env):
    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        x=spaces.Box(-np.inf, np.inf, (1,), "float64" if BASE else "float32"),
        **({{"action_mask": spaces.MultiBinary(3)}} if "mask" in HABITS else {{}}),
    )

    def __init__(self):
        if "once" in HABITS and WORLD["open"]:
            raise OSError("in use")
        WORLD["open"] = "once" in HABITS
        self.clock = WORLD if "world" in HABITS else {{}}
        self.days = iter(range(10**6))
        self.day = self.level = 0

    def look(self):
        self.x = int(self.np_random.integers(3))
        self.x += np.random.randint(3) if "numpy" in HABITS else 0
        self.x += random.randrange(3) if "random" in HABITS else 0
        self.x += int(torch.randint(3, ())) if "torch" in HABITS else 0
        seen = {{"x": np.array([BASE + self.x], self.observation_space["x"].dtype)}}
        if "mask" in HABITS:
            seen["action_mask"] = np.int8(np.arange(3) != self.np_random.integers(3))
        return seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock["time"], self.hits = 0, 0
        self.last = LENGTH + int(self.np_random.integers(3))
        if "day" in HABITS:
            self.day = (self.day + 1) % PERIOD
        if "iterator" in HABITS:
            self.day += next(self.days)
        if "resets" in HABITS:
            WORLD["resets"] += 1
        return self.look(), {{}}

    def step(self, action):
        self.clock["time"] += 1
        hit = action == self.x % 3
        self.hits += hit
        reward = hit + self.day + 0.1 * self.level + 0.01 * WORLD["resets"]
        if "array" in HABITS and hit:
            reward = np.array([reward])
        over = self.clock["time"] >= self.last
        won = over and self.hits > 0.8 * self.last
        self.level += won and "level" in HABITS
        return self.look(), reward, over, False, {{"success": True}} if won else {{}}


class Bonus(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        seen, reward, *rest = self.env.step(action)
        return seen, reward + self.steps // 25, *rest


def make():
    return Bonus(Made()) if "wrapper" in HABITS else Made()


def policy(state, seen):
    wanted = int(seen["x"][0] - BASE) % 3
    return state, wanted if seen.get("action_mask", [1] * 3)[wanted] else (wanted + 1) % 3
"""
IN_ONE_PROCESS = "float64 mask numpy random torch array day iterator level wrapper".split()  # noqa: SIM905
APART = ["world", "once", "resets"]
"""These cost seconds each, so only some environments have them."""


def plain_loop(file, episodes):
    module = runpy.run_path(file)
    env, returns, wins = module["make"](), [], 0
    for number in range(episodes):
        seed = episode_seed(HELD_OUT, 0, 0, number)
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        (seen, _), total, over = env.reset(seed=seed), 0.0, False
        while not over:
            seen, reward, over, _, info = env.step(module["policy"](None, seen)[1])
            total += np.sum(reward)
        returns.append(total)
        wins += "success" in info
    return returns, wins / episodes


@pytest.mark.parametrize("seed", range(40))
def test_evaluate_equals_a_plain_loop(seed, tmp_path):
    draw = random.Random(seed)
    habits = draw.sample(IN_ONE_PROCESS, draw.randint(0, 4))
    habits += draw.sample(APART, draw.randint(1, 2)) if seed % 8 == 0 else []
    file, episodes = tmp_path / "made.py", draw.randint(1, 40)
    file.write_text(
        SOURCE.format(habits=habits, length=draw.choice([1, 4, 30]), period=draw.randint(2, 9))
    )
    run = cavvy.evaluate(
        f"heuristic:{file}:policy", env=f"{file}:make", episodes=episodes, workers=1, quiet=True
    )
    returns, success = plain_loop(file, episodes)
    assert run.members[0].returns == pytest.approx(returns), habits
    assert (run.metrics["success_rate"] or 0) == pytest.approx(success), habits

"""An environment that misbehaves on demand, and a quick run in it."""

import ctypes
import os
import sys
import time
from pathlib import Path

import gymnasium

import cavvy

SETTINGS = {"n_envs": 2, "n_steps": 10, "batch_size": 20, "n_epochs": 1}


class Faulty(gymnasium.Wrapper):
    """CartPole, which does what the file `flag` says, such as `hang step 30`, in that call.

    A fourth word is a remainder that the episode's seed must leave modulo 4. Training's is 0.
    """

    def __init__(self, flag):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.flag, self.calls = Path(flag), {"reset": 0, "step": 0}
        self.orders = self.flag.read_text().split() if self.flag.exists() else [""] * 3

    def reset(self, *, seed=None, options=None):
        self.purpose = str(seed % 4)
        self.misbehave("reset")
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.misbehave("step") or reward, *rest

    def misbehave(self, call):
        self.calls[call] += 1
        fault, *when = self.orders
        if when != [call, str(self.calls[call]), self.purpose][: len(when)]:
            return None
        self.flag.with_suffix(".struck").touch()
        return FAULTS[fault]()


def _raise():
    raise OSError("the simulator lost its licence")


def _hang():
    while True:
        try:
            time.sleep(1000)
        except Exception:
            continue


def _freeze():
    """In C, deaf to signals, and with Python's lock held."""
    mutex, library = ctypes.create_string_buffer(128), ctypes.PyDLL(None)
    library.pthread_mutex_lock(mutex)
    library.pthread_mutex_lock(mutex)


FAULTS = {
    "raise": _raise,
    "quit": sys.exit,
    "hang": _hang,
    "freeze": _freeze,
    "exit": lambda: os._exit(0),
    "segfault": lambda: ctypes.string_at(0),
    "slow": lambda: time.sleep(0.15),
}


def options(flag, **changes):
    usual = {"steps": 120, "seeds": 2, "workers": 1, "eval_every": 40, "checkpoint_every": 40}
    usual |= {"eval_episodes": 1, "settings": SETTINGS, "env_args": {"flag": str(flag)}}
    return usual | {"quiet": True} | changes


def train(flag, **changes):
    return cavvy.train("ppo", Faulty, **options(flag, **changes))


def essence(run):
    """All that two runs must share to be the same."""
    table = cavvy.results.metrics(run.name).query("name != 'time/steps_per_second'")
    return run.status, run.members, table.drop(columns="seconds").to_numpy().tolist()

"""The Zoo's `NoVel` ids. Its own module for them imports much else, such as any `custom_envs`."""

from typing import Any

import gymnasium
import numpy as np

_VELOCITIES = {
    "CartPole-v1": [1, 3],
    "LunarLander-v3": [2, 3, 5],
    "LunarLanderContinuous-v3": [2, 3, 5],
    "MountainCar-v0": [1],
    "MountainCarContinuous-v0": [1],
    "Pendulum-v1": [2],
}


def register(name: str) -> None:
    """Register an id such as `CartPoleNoVel-v1`, if the Zoo has it."""
    if (whole := name.replace("NoVel-", "-")) in _VELOCITIES:
        gymnasium.register(name, f"{__name__}:make", kwargs={"whole": whole})


def make(whole: str, **arguments: Any) -> gymnasium.Env[Any, Any]:
    env, places = gymnasium.make(whole, **arguments), _VELOCITIES[whole]

    def hide(observation: Any) -> Any:
        seen = np.array(observation)
        seen[places] = 0
        return seen

    return gymnasium.wrappers.TransformObservation(env, hide, env.observation_space)

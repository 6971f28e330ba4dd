"""d3rlpy 2.8 on a flat .npz that Cavvy wrote. It prints each seed's mean return as JSON.

It has no IQL for discrete actions, so there its DiscreteCQL stands in.
"""

import contextlib
import json
import sys
from typing import Any

import gymnasium
import numpy as np


def replay(file: str, is_discrete: bool) -> Any:
    """d3rlpy takes a truncated episode's final observation as one more step, and skips it."""
    from d3rlpy import dataset

    arrays, episodes = dict(np.load(file)), []
    stops = arrays["episode_lengths"].cumsum()
    for number, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        terminated = bool(arrays["terminated"][stop - 1])
        rows = [*range(start, stop), *[stop - 1] * (not terminated)]
        seen = arrays["observations"][start + number :][: len(rows)]
        actions, rewards = (arrays[key][rows].reshape(-1, 1) for key in ("actions", "rewards"))
        actions = actions if is_discrete else actions.astype("f")
        episodes.append(dataset.Episode(seen, actions, rewards.astype("f"), terminated))
    return dataset.create_infinite_replay_buffer(episodes)


def configure(agent: str, env: Any, settings: dict[str, Any]) -> Any:
    """`settings` have Cavvy's names."""
    from d3rlpy import algos, models, preprocessing

    own, layers = dict(settings), models.VectorEncoderFactory([64, 64])
    rate = own.pop("learning_rate")
    if own.pop("normalize_observations", False):
        own["observation_scaler"] = preprocessing.StandardObservationScaler()
    if isinstance(env.action_space, gymnasium.spaces.Discrete):
        own["target_update_interval"] = round(1 / own.pop("tau"))
        return algos.DiscreteCQLConfig(encoder_factory=layers, learning_rate=rate, **own)
    low, high = env.action_space.low, env.action_space.high
    own |= {"action_scaler": preprocessing.MinMaxActionScaler(low, high)}
    own |= {"actor_learning_rate": rate, "critic_learning_rate": rate}
    own |= {"actor_encoder_factory": layers, "critic_encoder_factory": layers}
    if agent == "iql":
        return algos.IQLConfig(value_encoder_factory=layers, **own)
    return algos.TD3PlusBCConfig(**own)


def score(model: Any, env: Any, episodes: int) -> float:
    total = 0.0
    for number in range(episodes):
        (seen, _), is_over = env.reset(seed=10_000 + number), False
        while not is_over:
            seen, reward, terminated, truncated, _ = env.step(model.predict(seen[None])[0])
            total, is_over = total + float(reward), terminated or truncated
    return total / episodes


def main(agent: str, env_id: str, file: str, *numbers: str) -> dict[str, Any]:
    import d3rlpy

    updates, seeds, episodes, settings = map(json.loads, numbers)
    env, returns = gymnasium.make(env_id), []
    data = replay(file, isinstance(env.action_space, gymnasium.spaces.Discrete))
    for seed in range(seeds):
        d3rlpy.seed(seed)
        model = configure(agent, env, settings).create()
        silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        model.fit(data, updates, updates, **silent)
        returns.append(score(model, env, episodes))
    return {"algorithm": type(model).__name__, "returns": returns}


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        outcome = main(*sys.argv[1:])
    print(json.dumps(outcome))

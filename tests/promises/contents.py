"""What the current workspace holds, read through public functions and put as plain data."""

import json

import numpy as np

import cavvy
from cavvy import feedback, results

_ARRAYS = ("actions", "rewards", "values", "entropies", "probabilities")


def stored():
    """It must read the same in every later version, which may add keys."""
    runs = {run.name: run for run in results.runs()}
    found = {
        "runs": {name: results.show(name).to_json() for name in runs},
        "metrics": {name: rows(results.metrics(name)) for name in runs},
        "checkpoints": {name: rows(results.checkpoints(name)) for name in runs},
        "trials": rows(results.trials("tuned")),
        "datasets": {own["name"]: own for own in results.datasets()},
        "episodes": {
            own["name"]: [_episode(episode) for episode in cavvy.dataset(own["name"])]
            for own in results.datasets()
        },
        "feedback": [record.to_json() for record in feedback.records()],
        "queries": [list(map(str, query.targets)) for query in feedback.open_queries("first")],
        # The releases listed only those with one agent.
        "environments": sorted(
            own.name for own in feedback.known_environments() if "agents" not in own.spaces
        ),
    }
    return json.loads(json.dumps(found, default=str))


def acts():
    """What each policy does with some fixed observations. Rounding differs between machines."""
    trained = [run for run in results.runs() if run.env in ("CartPole-v1", "Pendulum-v1")]
    saved = [results.checkpoints(run.name) for run in trained]
    references = [own["reference"].iloc[-1] for own in saved if len(own)]
    return {reference: _actions(reference) for reference in (*references, "policy.cavvy")}


def _actions(reference):
    policy = cavvy.load(reference)
    with policy.make_env() as env:
        shape = env.observation_space.shape
    seen = np.sin(np.arange(8 * np.prod(shape))).reshape(8, *shape).astype(np.float32)
    return [np.asarray(policy.predict(observation)).ravel().item() for observation in seen]


def rows(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso", default_handler=str))


def _episode(episode):
    arrays = {name: getattr(episode, name) for name in _ARRAYS} | dict(episode.observations)
    found = {name: own if own is None else np.asarray(own).tolist() for name, own in arrays.items()}
    return found | {"terminated": episode.terminated, "has_video": episode.video is not None}

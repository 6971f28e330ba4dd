"""The check of a buffer: what comes out must be what went in."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from cavvy.contracts import ReplayBuffer, RolloutBuffer, Steps, StepSampler
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.learners.isolation import SEEDS
from cavvy.references.objects import name_object
from cavvy.registry.catalog import Catalog
from cavvy.testing.subject import Subject, subjects
from cavvy.testing.training import DISCRETE, STEPS, check_training

_KEY = "observation"
_GOALS = EnvConfig("cavvy.testing:Reach")
_TIMES = 7
_APART = 1000


def check_buffer(
    buffer: Any, settings: Mapping[str, Any] | None = None, *, steps: int = STEPS
) -> None:
    """As `check_agent`, for a buffer with its own settings. It is tried in ppo or in dqn.

    One that `asks_envs` is only trained, in an environment with goals.
    """
    plugin = Catalog().load("buffer", name_object(buffer))
    is_replay, env = issubclass(plugin, ReplayBuffer), _GOALS if plugin.asks_envs else DISCRETE
    (subject,) = subjects([("dqn" if is_replay else "ppo", env)], settings, ("buffer", buffer))
    if plugin.asks_envs:
        check_training(subject, steps)
        return
    with subject.during("on made-up steps"):
        learner = subject.learner()
        filled: Any = learner.buffer
        collections = [_collection(number, learner.n_envs) for number in range(2)]
        for collection in collections:
            filled.add(collection)
        _check_episodes(subject, filled, collections[-1])
        (_check_replay if is_replay else _check_rollout)(subject, filled, collections[-1])
        filled.clear()
        subject.require(not filled.latest_episodes(0, 1), "still holds episodes after clear().")
    check_training(subject, steps)


def _collection(number: int, envs: int) -> Steps:
    """One-step episodes, each with a number of its own from which all its fields follow."""
    count = _TIMES * envs
    mark = torch.arange(count).view(_TIMES, envs) + number * count + _offsets()
    yes = torch.ones_like(mark, dtype=torch.bool)
    mask = yes.unsqueeze(-1).repeat(1, 1, 1, 4)
    observation = mark.unsqueeze(-1).repeat(1, 1, 1, 3).float()
    return Steps(
        observation={_KEY: observation},
        first=yes,
        mask=mask,
        action=mark.unsqueeze(-1) % 4,
        reward=-mark.float(),
        next_observation={_KEY: observation + 0.5},
        terminated=mark % 2 == 0,
        truncated=mark % 2 == 1,
        valid=yes,
        next_mask=mask,
    )


def _offsets() -> Tensor:
    return torch.arange(len(SEEDS)).view(-1, 1, 1) * _APART


def _check_episodes(subject: Subject, buffer: Any, latest: Steps) -> None:
    found = [episode.reward.tolist() for episode in buffer.latest_episodes(1, 2)]
    expected = latest.reward[1].view(-1, 1)[-2:].tolist()
    subject.require(
        found == expected,
        f"gave the wrong latest episodes: their rewards are {found}, and should be {expected}.",
    )


def _check_replay(subject: Subject, buffer: ReplayBuffer, latest: Steps) -> None:
    added = 2 * latest.valid[0].numel()
    subject.require(
        0 < len(buffer) <= added, f"has length {len(buffer)} after each member added {added} steps."
    )
    batch = buffer.sample(64)
    subject.require(batch.valid.any(), "sampled no valid step.")
    mark = batch.current.observation[_KEY][..., 0]
    bootstrap = batch.following.observation[_KEY][..., 0]
    discount = buffer.context.gamma * (mark % 2)
    facts = {
        "a step of another member": mark // _APART * _APART == _offsets(),
        "an action with another step's observation": batch.action[..., 0] == mark % 4,
        "a reward with another step's observation": batch.reward == -mark,
        "a wrong discount: it is 0 after termination, and gamma after truncation": (
            batch.discount.isclose(discount)
        ),
        "a following state that is not the step's final observation": (
            batch.target(bootstrap).isclose(discount * (mark + 0.5) - mark, rtol=0, atol=0.01)
        ),
    }
    for problem, holds in facts.items():
        subject.require(holds[batch.valid].all(), f"sampled {problem}.")


def _check_rollout(subject: Subject, buffer: RolloutBuffer, latest: Steps) -> None:
    steps = buffer.rollout()
    subject.require(steps.reward.equal(latest.reward), "did not return the latest collection.")
    envs, expected = latest.valid.shape[2], (-latest.reward).flatten(1)
    for length in (1, 3):
        epochs = list(
            buffer.epochs(-steps.reward, steps.valid, 2, StepSampler(size=4, length=length))
        )
        subject.require(len(epochs) == 2, f"gave {len(epochs)} epochs when asked for 2.")
        for epoch in epochs:
            for row, own in enumerate(expected):
                seen = torch.cat([marks[row][valid[row]] for marks, valid in epoch])
                subject.require(
                    seen.sort().values.equal(own),
                    "did not give each of a member's steps exactly once in an epoch.",
                )
            for marks, valid in epoch:
                subject.require(
                    (marks.diff(dim=1) == envs)[valid[:, 1:] & valid[:, :-1]].all(),
                    "gave a sequence that is not consecutive steps of one environment.",
                )

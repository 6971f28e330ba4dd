"""Sums over the agents of an environment, `[..., environment * agent]`, given back to each."""

from dataclasses import replace

from torch import Tensor

from cavvy.contracts import Steps


def team_sum(values: Tensor, active: Tensor | None, agents: int) -> Tensor:
    own = values if active is None else values.where(active, 0.0)
    return _to_each(own.unflatten(-1, (-1, agents)).sum(-1), agents)


def team_mean(values: Tensor, active: Tensor, agents: int) -> Tensor:
    """0 where no agent is active."""
    return team_sum(values, active, agents) / team_sum(active, None, agents).clamp(min=1)


def team_any(flags: Tensor, agents: int) -> Tensor:
    return _to_each(flags.unflatten(-1, (-1, agents)).any(-1), agents)


def with_team_flags(steps: Steps, agents: int) -> Steps:
    """The steps with the episode's beginning, ending and validity in place of each agent's."""
    assert steps.episode_over is not None and steps.next_active is not None
    goes_on = team_any(steps.next_active, agents)
    return replace(
        steps,
        first=~team_any(~steps.first, agents),
        terminated=steps.episode_over & ~goes_on,
        truncated=steps.episode_over & goes_on,
        valid=team_any(steps.valid, agents),
    )


def _to_each(values: Tensor, agents: int) -> Tensor:
    return values.unsqueeze(-1).expand(*values.shape, agents).flatten(-2)

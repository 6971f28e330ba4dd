"""The buffer of on-policy agents."""

from dataclasses import replace

from cavvy.contracts import Context, RolloutBuffer, Steps
from cavvy.stacked import tree_map


class Rollout(RolloutBuffer):
    """Keeps only the latest collection."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Checkpoints fall between updates, when a rollout is spent, so it is not part of the state.
        self._steps: Steps | None = None

    def add(self, steps: Steps) -> None:
        self._steps = steps

    def clear(self) -> None:
        self._steps = None

    def rollout(self, *, raw_observations: bool = False) -> Steps:
        if self._steps is None:
            raise ValueError("the rollout buffer is empty")
        if raw_observations:
            return replace(self._steps, reward=self.context.view.reward(self._steps))
        return self.context.view.steps(self._steps)

    def latest_episodes(self, member: int, count: int) -> list[Steps]:
        steps = self._steps
        if steps is None or count < 1:
            return []
        spans = []
        for end, env in (steps.ended & steps.valid)[member].nonzero().tolist():
            starts = steps.first[member, : end + 1, env].nonzero()
            if len(starts):
                spans.append((slice(int(starts[-1]), end + 1), env))
        return [
            tree_map(lambda field, span=span: field[member, span[0], span[1]], steps)
            for span in spans[-count:]
        ]

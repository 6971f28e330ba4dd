"""The baseline that every result should beat."""

from cavvy.contracts import Agent, Decision, Situation


class Random(Agent):
    """Uniformly random legal actions. It learns nothing."""

    def act(self, situation: Situation, greedy: bool) -> Decision:
        batch = situation.first.shape[1:]
        return Decision(
            self.spaces.actions.random(self.members, "act", *batch, mask=situation.mask)
        )

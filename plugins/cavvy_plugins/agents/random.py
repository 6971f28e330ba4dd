"""The baseline that every result should beat."""

from cavvy.contracts import Agent, PolicyInput, PolicyOutput


class Random(Agent):
    """Uniformly random legal actions. It learns nothing."""

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        batch = inputs.first.shape[1:]
        return PolicyOutput(
            self.spaces.actions.random(self.members, "act", *batch, mask=inputs.mask)
        )

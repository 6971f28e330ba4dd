"""BabyAI's bot as an agent."""

import torch

from cavvy import InputError
from cavvy.contracts import Agent, AgentSettings, PolicyInput, PolicyOutput, structural
from cavvy.spaces import Spaces


class BotSettings(AgentSettings):
    advised: bool = structural(False, "Whether the bot runs in the level. `babyai:bot` sets it.")


class Bot(Agent):
    """BabyAI's scripted expert. It learns nothing; name it as the policy `babyai:bot`."""

    Settings = BotSettings

    @classmethod
    def refuses(cls, settings: BotSettings, spaces: Spaces) -> str | None:
        if not settings.advised:
            return "learns nothing, and only plays as the policy babyai:bot"
        from cavvy_plugins.connectors.babyai.adviser import ACTIONS

        if spaces.actions.space != ACTIONS:
            return "plays only BabyAI levels, such as babyai:GoToLocal, with their seven actions"
        return None

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        from cavvy_plugins.connectors.babyai.adviser import ADVICE

        first, infos = inputs.first, inputs.infos
        try:
            advice = [
                0 if slot in inputs.idle else infos[slot][ADVICE] for slot in range(first.numel())
            ]
        except (KeyError, TypeError):
            raise InputError(
                "The bot has to look inside a running level. Name it as the policy babyai:bot, "
                "as in: cavvy evaluate babyai:bot --env babyai:GoToLocal",
                "policy",
            ) from None
        action = torch.tensor(advice, dtype=self.spaces.actions.dtype, device=first.device)
        return PolicyOutput(action.view(*first.shape, 1))

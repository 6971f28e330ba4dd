"""Building the network that a setting names."""

from collections.abc import Callable
from typing import Any

import torch

from cavvy.contracts import AgentSettings, Context, Network, Outputs, Progress
from cavvy.engine.agents.member_values import MemberValues
from cavvy.engine.agents.modules import ModuleNetwork
from cavvy.engine.agents.view import MemberView
from cavvy.registry.choices import Choice
from cavvy.spaces import Spaces
from cavvy.stacked import Members


def make_network(plugin: Any, context: Context, outputs: Outputs) -> Network:
    is_stacked = Network in getattr(plugin, "__mro__", ())
    return plugin(context, outputs) if is_stacked else ModuleNetwork(context, outputs, plugin)


def networks_of(
    choice: Choice, members: Members, spaces: Spaces
) -> Callable[[str, Outputs], Network]:
    """What `Context.network` is in a learner, for a plugin that is built outside one."""

    def build(name: str, outputs: Outputs) -> Network:
        own, progress, usual = choice.parts[name], Progress(), AgentSettings()
        values = MemberValues([own] * len(members), members.device, progress)
        context = Context(
            members=members,
            spaces=spaces,
            progress=progress,
            settings=own.settings,
            values=values.tensors[""],
            member_settings=values.settings[""],
            n_envs=1,
            gamma=torch.full((len(members), 1, 1), usual.gamma),
            view=MemberView(members, spaces, usual),
            network=networks_of(own, members, spaces),
        )
        return make_network(own.plugin, context, outputs)

    return build

"""What a plugin implements, and what the engine gives it."""

from cavvy.contracts.agent import Agent, AgentSettings, Decision
from cavvy.contracts.buffer import Batch, Buffer, ReplayBuffer, RolloutBuffer
from cavvy.contracts.component import Component, Context, Progress, Values, View
from cavvy.contracts.connector import Connector, Environments, Outcome, PolicySource
from cavvy.contracts.explorer import Explorer
from cavvy.contracts.metric import Episode, MetricProcessor
from cavvy.contracts.network import Network, Outputs
from cavvy.contracts.population import Population
from cavvy.contracts.ranges import Range
from cavvy.contracts.reward import RewardSource
from cavvy.contracts.settings import Function, Schedule, Settings, part, per_member, structural
from cavvy.contracts.solo import Experience, SoloAgent, SoloExplorer
from cavvy.contracts.steps import Situation, Steps
from cavvy.contracts.strategy import Move, Standing, Strategy
from cavvy.errors import suggest
from cavvy.registry.objects import load_module, load_object

__all__ = [
    "Agent",
    "AgentSettings",
    "Batch",
    "Buffer",
    "Component",
    "Connector",
    "Context",
    "Decision",
    "Environments",
    "Episode",
    "Experience",
    "Explorer",
    "Function",
    "MetricProcessor",
    "Move",
    "Network",
    "Outcome",
    "Outputs",
    "PolicySource",
    "Population",
    "Progress",
    "Range",
    "ReplayBuffer",
    "RewardSource",
    "RolloutBuffer",
    "Schedule",
    "Settings",
    "Situation",
    "SoloAgent",
    "SoloExplorer",
    "Standing",
    "Steps",
    "Strategy",
    "Values",
    "View",
    "load_module",
    "load_object",
    "part",
    "per_member",
    "structural",
    "suggest",
]

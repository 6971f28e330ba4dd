"""What a plugin implements, and what the engine gives it."""

from cavvy.contracts.agent import Agent, AgentSettings, Decision, Insight
from cavvy.contracts.buffer import Batch, Buffer, ReplayBuffer, RolloutBuffer
from cavvy.contracts.component import Component, Context, Progress, Values, View
from cavvy.contracts.connector import Connector, Environments, Outcome
from cavvy.contracts.demonstrations import Demonstrations
from cavvy.contracts.episode import Dataset, Episode, Origin
from cavvy.contracts.explorer import Explorer
from cavvy.contracts.imitation import ImitationMethod, Tutor, Verdict
from cavvy.contracts.job import Job
from cavvy.contracts.metric import MetricProcessor
from cavvy.contracts.network import Network, Outputs
from cavvy.contracts.population import Population
from cavvy.contracts.ranges import Range
from cavvy.contracts.reward import RewardSource
from cavvy.contracts.sampler import Pool, Sampler
from cavvy.contracts.settings import Function, Schedule, Settings, part, per_member, structural
from cavvy.contracts.solo import Experience, SoloAgent, SoloExplorer
from cavvy.contracts.sources import DatasetSource, MemberSource, PolicySource, Preset, RunSource
from cavvy.contracts.step_sampler import StepSampler
from cavvy.contracts.steps import Situation, Steps
from cavvy.contracts.strategy import Move, Standing, Strategy
from cavvy.contracts.team import TeamEnv
from cavvy.errors import suggest
from cavvy.files import new_path
from cavvy.registry.objects import Imports, load_module, load_object
from cavvy.video import decode_video, encode_video

__all__ = [
    "Agent",
    "AgentSettings",
    "Batch",
    "Buffer",
    "Component",
    "Connector",
    "Context",
    "Dataset",
    "DatasetSource",
    "Decision",
    "Demonstrations",
    "Environments",
    "Episode",
    "Experience",
    "Explorer",
    "Function",
    "ImitationMethod",
    "Imports",
    "Insight",
    "Job",
    "MemberSource",
    "MetricProcessor",
    "Move",
    "Network",
    "Origin",
    "Outcome",
    "Outputs",
    "PolicySource",
    "Pool",
    "Population",
    "Preset",
    "Progress",
    "Range",
    "ReplayBuffer",
    "RewardSource",
    "RolloutBuffer",
    "RunSource",
    "Sampler",
    "Schedule",
    "Settings",
    "Situation",
    "SoloAgent",
    "SoloExplorer",
    "Standing",
    "StepSampler",
    "Steps",
    "Strategy",
    "TeamEnv",
    "Tutor",
    "Values",
    "Verdict",
    "View",
    "decode_video",
    "encode_video",
    "load_module",
    "load_object",
    "new_path",
    "part",
    "per_member",
    "structural",
    "suggest",
]

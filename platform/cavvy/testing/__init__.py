"""Contract checks and probe environments for plugin authors."""

from cavvy.testing.buffers import check_buffer
from cavvy.testing.methods import check_method
from cavvy.testing.networks import check_network
from cavvy.testing.probes import (
    PROBES,
    BestAction,
    BestActionByObservation,
    ConstantReward,
    Discounting,
    Known,
    Reach,
    Recall,
    RewardByObservation,
    Truncation,
)
from cavvy.testing.samplers import check_sampler
from cavvy.testing.subject import ContractError
from cavvy.testing.training import check_agent, check_explorer

__all__ = [
    "PROBES",
    "BestAction",
    "BestActionByObservation",
    "ConstantReward",
    "ContractError",
    "Discounting",
    "Known",
    "Reach",
    "Recall",
    "RewardByObservation",
    "Truncation",
    "check_agent",
    "check_buffer",
    "check_explorer",
    "check_method",
    "check_network",
    "check_sampler",
]

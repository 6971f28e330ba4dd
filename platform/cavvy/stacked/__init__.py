"""Layers, optimisers and random streams that carry the member axis first."""

from cavvy.stacked.graphs import graphed
from cavvy.stacked.layers import MLP, Activation
from cavvy.stacked.members import Members
from cavvy.stacked.moments import RunningMoments, masked_mean, standardize
from cavvy.stacked.optimizers import Adam, Optimizer, RMSprop
from cavvy.stacked.plain import is_plain, pack, unpack
from cavvy.stacked.state import Counter, State, Stateful, Target, TrainingOnly
from cavvy.stacked.trees import pick, tree_map

__all__ = [
    "MLP",
    "Activation",
    "Adam",
    "Counter",
    "Members",
    "Optimizer",
    "RMSprop",
    "RunningMoments",
    "State",
    "Stateful",
    "Target",
    "TrainingOnly",
    "graphed",
    "is_plain",
    "masked_mean",
    "pack",
    "pick",
    "standardize",
    "tree_map",
    "unpack",
]

"""Layers, optimisers and random streams that carry the member axis first."""

from cavvy.stacked.graphs import captured, graphed
from cavvy.stacked.layers import MLP, Activation, perceptrons_in, side_by_side
from cavvy.stacked.members import Members
from cavvy.stacked.moments import RunningMoments, masked_mean, standardize, weighted_sum
from cavvy.stacked.noise import uniform_at
from cavvy.stacked.norms import (
    BatchNorm,
    BatchRenorm,
    Dropout,
    LayerNorm,
    Norm,
    batch_statistics,
    running_statistics,
)
from cavvy.stacked.optimizers import Adam, Optimizer, RMSprop
from cavvy.stacked.pages import give_up, move, reserve
from cavvy.stacked.plain import is_plain, pack, unpack
from cavvy.stacked.spools import forget, is_spooled
from cavvy.stacked.state import Counter, State, Stateful, TargetNetwork, TrainingOnly
from cavvy.stacked.transfers import upload
from cavvy.stacked.trees import covering, pick, surely_none, tree_map, unstack

__all__ = [
    "MLP",
    "Activation",
    "Adam",
    "BatchNorm",
    "BatchRenorm",
    "Counter",
    "Dropout",
    "LayerNorm",
    "Members",
    "Norm",
    "Optimizer",
    "RMSprop",
    "RunningMoments",
    "State",
    "Stateful",
    "TargetNetwork",
    "TrainingOnly",
    "batch_statistics",
    "captured",
    "covering",
    "forget",
    "give_up",
    "graphed",
    "is_plain",
    "is_spooled",
    "masked_mean",
    "move",
    "pack",
    "perceptrons_in",
    "pick",
    "reserve",
    "running_statistics",
    "side_by_side",
    "standardize",
    "surely_none",
    "tree_map",
    "uniform_at",
    "unpack",
    "unstack",
    "upload",
    "weighted_sum",
]

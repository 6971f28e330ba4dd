"""`imitation`'s policies: experts in Stable-Baselines3's zips, and whole pickled policy objects."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cavvy import InputError
from cavvy.contracts import PolicySource
from cavvy.inputs import Archive, user_path
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.pickles import StandIn, loads
from cavvy_plugins.connectors.zoo import models
from cavvy_plugins.connectors.zoo.files.folders import Folder
from cavvy_plugins.connectors.zoo.files.normalizers import split_reference
from cavvy_plugins.connectors.zoo.files.saved import SavedModel, read_space

_FILES = (
    "model.zip",
    "final.th",
    "policies/final/model.zip",
    "checkpoints/final/gen_policy/model.zip",
)
"""Where `imitation`'s functions and scripts put a policy in a folder."""
_STORAGES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.IntStorage": torch.int32,
    "torch.LongStorage": torch.int64,
    "torch.BoolStorage": torch.bool,
}
_ARGUMENTS = (
    "net_arch",
    "activation_fn",
    "features_extractor_class",
    "features_extractor_kwargs",
    "share_features_extractor",
    "normalize_images",
    "use_sde",
    "use_expln",
    "full_std",
    "clip_mean",
    "squash_output",
    "n_critics",
)
_MOST_MODULES = 10_000


def read_policy(name: str, imports: Imports) -> PolicySource:
    return models.describe(*find_model(name), imports)


def find_model(name: str) -> tuple[SavedModel, Folder]:
    place, _ = split_reference(name)
    path = user_path(place)
    if path.is_dir():
        path = next((path / file for file in _FILES if (path / file).is_file()), path)
    if not path.exists() and not Path(f"{path}.zip").is_file():
        raise InputError(f"There is no policy file or folder '{name}'.")
    if path.is_file():
        archive = Archive(path, "a policy that imitation saved")
        if pickled := [entry for entry in archive.names if entry.endswith("/data.pkl")]:
            with reading(path, "a policy that imitation saved"):
                saved = _read_object(archive, pickled[0].removesuffix("/data.pkl"))
            return saved, Folder(path.parent, path.parent, {}, {}, named_normalizer="none")
    return models.find_model(f"{path}{name.removeprefix(place)}")


def _read_object(archive: Archive, root: str) -> SavedModel:
    """A policy from `torch.save`. It has no discount, so nothing is said of its values."""
    policy = loads(archive.read(f"{root}/data.pkl"), str(archive.path))
    state = policy.state if isinstance(policy, StandIn) else None
    if not isinstance(state, dict) or "action_space" not in state or "_modules" not in state:
        raise InputError(
            f"{archive.path} is a torch file, but not a whole policy. Save one with "
            "imitation.util.util.save_policy."
        )
    given = dict(state)
    for group in ("dist_kwargs", "actor_kwargs", "critic_kwargs"):
        given = (state.get(group) or {}) | given
    arguments = {key: given[key] for key in _ARGUMENTS if key in given}
    return SavedModel(
        str(archive.path),
        StandIn(policy.name, called=False),
        arguments,
        read_space(state["observation_space"]),
        read_space(state["action_space"]),
        _tensors(policy, archive, root),
    )


def _tensors(policy: StandIn, archive: Archive, root: str) -> dict[str, Tensor]:
    """What `state_dict` would give."""
    storages: dict[str, bytearray] = {}
    tensors, waiting = {}, [("", policy)]
    for prefix, module in waiting:
        if len(waiting) > _MOST_MODULES or len(prefix) > 500:
            raise ValueError("its modules hold one another")
        state = module.state
        for name, saved in (state["_parameters"] | state["_buffers"]).items():
            if saved is not None and name not in state.get("_non_persistent_buffers_set", ()):
                tensors[prefix + name] = _tensor(saved, archive, root, storages)
        waiting += [(f"{prefix}{name}.", own) for name, own in state["_modules"].items() if own]
    return tensors


def _tensor(saved: Any, archive: Archive, root: str, storages: dict[str, bytearray]) -> Tensor:
    if saved.name.startswith("torch._utils._rebuild_parameter"):
        saved = saved.args[0]
    storage, offset, shape, strides, *_ = saved.args
    [(_, kind, key, *_)] = storage.args
    if key not in storages:
        storages[key] = bytearray(archive.read(f"{root}/data/{key}"))
    flat = torch.frombuffer(storages[key], dtype=_STORAGES[kind.name])
    if not all(type(size) is int for size in shape) or math.prod(shape) > len(flat):
        raise ValueError("a tensor is larger than its data")
    return flat.as_strided(shape, strides, offset)

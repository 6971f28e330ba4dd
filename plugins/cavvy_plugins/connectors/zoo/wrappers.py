"""The Zoo's `env_wrapper` entries as Cavvy's wrappers."""

import re
from typing import Any

import gymnasium

from cavvy import InputError
from cavvy.references.objects import Imports, load_object
from cavvy_plugins.connectors.zoo.files.expressions import Name

Wrapper = dict[str, dict[str, Any]]

ATARI = "cavvy_plugins.connectors.zoo.atari:Atari"
TAP = "cavvy.contracts:RewardTap"
_WHOLE_GAMES = "cavvy_plugins.connectors.zoo.atari:WholeGames"
_SB3_ATARI = "stable_baselines3.common.atari_wrappers"
_ZOO_ATARI = f"{_SB3_ATARI}:AtariWrapper"
_LIVES = f"{_SB3_ATARI}:EpisodicLifeEnv"
_MONITOR = "stable_baselines3.common.monitor:Monitor"
_TIME_FEATURE = "sb3_contrib.common.wrappers:TimeFeatureWrapper"
_RESIZE = "gymnasium.wrappers:ResizeObservation"

# Given plain arguments, none of these imports anything further or writes a file.
_ALLOWED = {
    "gymnasium.wrappers": """AtariPreprocessing ClipAction ClipReward DelayObservation
        FilterObservation FlattenObservation FrameStackObservation GrayscaleObservation
        MaxAndSkipObservation NormalizeObservation NormalizeReward RecordEpisodeStatistics
        RescaleAction RescaleObservation ReshapeObservation ResizeObservation StickyAction
        TimeAwareObservation TimeLimit""",
    "minigrid.wrappers": """ActionBonus DirectionObsWrapper FlatObsWrapper FullyObsWrapper
        ImgObsWrapper NoDeath OneHotPartialObsWrapper PositionBonus RGBImgObsWrapper
        RGBImgPartialObsWrapper SymbolicObsWrapper ViewSizeWrapper""",
    "rl_zoo3.wrappers": """ActionNoiseWrapper ActionSmoothingWrapper DelayedRewardWrapper FrameSkip
        HistoryWrapper HistoryWrapperObsDict MaskVelocityWrapper TruncatedOnSuccessWrapper""",
    "sb3_contrib.common.wrappers": "TimeFeatureWrapper",
    "stable_baselines3.common.monitor": "Monitor",
    _SB3_ATARI: """AtariWrapper ClipRewardEnv EpisodicLifeEnv FireResetEnv MaxAndSkipEnv
        NoopResetEnv StickyActionEnv WarpFrame""",
}
_OLD_MODULES = {
    r"gym(nasium)?\.wrappers(\.\w+)?": "gymnasium.wrappers",
    r"utils\.wrappers": "rl_zoo3.wrappers",
    r"gym_minigrid\.wrappers": "minigrid.wrappers",
    r"sb3_contrib\.common\.wrappers\.time_feature": "sb3_contrib.common.wrappers",
}
_OLD_NAMES = {
    "gymnasium.wrappers:GrayScaleObservation": "gymnasium.wrappers:GrayscaleObservation",
    "rl_zoo3.wrappers:DoneOnSuccessWrapper": "rl_zoo3.wrappers:TruncatedOnSuccessWrapper",
    "rl_zoo3.wrappers:TimeFeatureWrapper": _TIME_FEATURE,
    "rl_zoo3.wrappers:YAMLCompatResizeObservation": _RESIZE,
}
# Those of the allowed wrappers that pay other rewards than they get.
_SHAPING = """ActionBonus ClipReward ClipRewardEnv DelayedRewardWrapper EpisodicLifeEnv NoDeath
    NormalizeReward PositionBonus TruncatedOnSuccessWrapper"""
_PLAIN_STEPS = (gymnasium.ObservationWrapper.step, gymnasium.ActionWrapper.step)


def translate_wrappers(
    env_wrapper: Any, imports: Imports, where: str, training: bool = False
) -> list[Wrapper]:
    """Wrappers as `{"module:Class": arguments}`, innermost first.

    The Zoo scores at its outermost `Monitor`, which lies beneath them all unless they include
    another. So a tap stands there, if a later wrapper may change rewards. Unless `training`, an
    episode is a whole game. Atari's clipping is left out either way: see `clips_rewards`.
    """
    wrappers: list[Wrapper] = []
    monitor, is_shaped = 0, False
    for reference, arguments in _entries(env_wrapper, where):
        module, _, name = reference.rpartition(":")
        if name in _ALLOWED.get(module, "").split():
            is_shaped |= name in _SHAPING.split()
        else:
            imports.require(reference, where)
            is_shaped |= _may_shape(reference)
        if reference == _MONITOR:
            monitor, is_shaped = len(wrappers), False
        elif reference == _ZOO_ATARI:
            kept = {key: value for key, value in arguments.items() if key != "clip_reward"}
            wrappers.append({ATARI: kept | {"whole_games": not training}})
        elif reference == _RESIZE and "shape" in arguments:
            shape = arguments["shape"]
            sides = tuple(shape[:2]) if isinstance(shape, list | tuple) else (shape, shape)
            wrappers.append({reference: arguments | {"shape": sides}})
        else:
            wrappers.append({reference: arguments})
    if not training and any(_LIVES in own for own in wrappers[monitor:]):
        wrappers.append({_WHOLE_GAMES: {}})
    if is_shaped:
        wrappers.insert(monitor, {TAP: {}})
    return wrappers


def clips_rewards(env_wrapper: Any, where: str) -> bool:
    """Whether the Zoo's Atari wrapper is among these, and clips. That is `reward=clip` here."""
    entries = _entries(env_wrapper, where)
    return any(name == _ZOO_ATARI and given.get("clip_reward", True) for name, given in entries)


def plain_arguments(arguments: Any, where: str) -> dict[str, Any]:
    """A file's keyword arguments for a wrapper or an environment, if they name no object."""
    if arguments is None:
        return {}
    if not isinstance(arguments, dict) or not all(isinstance(key, str) for key in arguments):
        raise InputError(f"{where} should be a mapping of names to values, not {arguments!r}.")
    _check_plain(arguments, where)
    return dict(arguments)


def _check_plain(value: Any, where: str) -> None:
    if isinstance(value, dict):
        # A stored run marks the objects among its arguments with such keys, and imports them.
        if marked := [key for key in value if str(key).startswith("python:")]:
            raise InputError(f"{where} has the key '{marked[0]}', which no file may use.")
        value = list(value.items())
    if isinstance(value, list | tuple):
        for item in value:
            _check_plain(item, where)
    elif not isinstance(value, bool | int | float | str | None):
        raise InputError(f"{where} holds {value!r}, but only plain values can be passed on.")


def _may_shape(reference: str) -> bool:
    try:
        return getattr(load_object(reference), "step", None) not in _PLAIN_STEPS
    except InputError:  # Making the environment reports that, if it comes to it.
        return True


def _entries(env_wrapper: Any, where: str) -> list[tuple[str, dict[str, Any]]]:
    if env_wrapper is None:
        return []
    entries = []
    for entry in env_wrapper if isinstance(env_wrapper, list | tuple) else [env_wrapper]:
        is_pair = isinstance(entry, dict) and len(entry) == 1
        name, arguments = next(iter(entry.items())) if is_pair else (entry, None)
        name = name.text if isinstance(name, Name) else name
        if not isinstance(name, str) or not re.fullmatch(r"\w+(\.\w+)+", name):
            raise InputError(
                f"{where} has the wrapper {name!r}. Write package.module.Class, with any "
                "arguments indented beneath it."
            )
        entries.append((_current_name(name), plain_arguments(arguments, f"{where}, {name},")))
    return entries


def _current_name(dotted: str) -> str:
    module, _, name = dotted.rpartition(".")
    current = next((new for old, new in _OLD_MODULES.items() if re.fullmatch(old, module)), module)
    reference = _OLD_NAMES.get(f"{current}:{name}", f"{current}:{name}")
    source, _, last = reference.partition(":")
    # A user's own `utils.wrappers` keeps its name.
    return reference if last in _ALLOWED.get(source, "").split() else f"{module}:{name}"

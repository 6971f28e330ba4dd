"""What a rater is shown of a target."""

import itertools
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from cavvy.contracts import Episode, Origin
from cavvy.contracts.records.targets import Target
from cavvy.errors import InputError
from cavvy.feedback.dataset_cache import DatasetCache
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces
from cavvy.video import decode_video, encode_video, frame_rate


@dataclass(frozen=True, eq=False)
class Clip:
    """Some `steps` of an episode, with a video of just those if the episode was filmed."""

    episode: Episode
    steps: range
    spaces: Spaces
    video: bytes | None
    mission: str | None

    def frame(self, step: int) -> NDArray[Any] | None:
        """The picture before the action of a step of the episode."""
        frames = decode_video(self.video) if self.video else iter(())
        return next(itertools.islice(frames, step - self.steps.start, None), None)


def clip(target: Target | str) -> Clip:
    cache = DatasetCache()
    found = cache.found(Target.parse(target))
    if found.episode is None:
        raise InputError(f"'{found}' is a whole dataset. Name an episode of it.")
    dataset = cache.open(found.dataset)
    episode = dataset[found.episode]
    steps, video = found.steps(len(episode)), episode.video
    if video and len(steps) < len(episode):
        frames = itertools.islice(decode_video(video), steps.start, steps.stop + 1)
        video = encode_video(frames, frame_rate(video))
    return Clip(episode, steps, dataset.spaces, video, _mission(dataset.origin, episode))


def _mission(origin: Origin | None, episode: Episode) -> str | None:
    catalog = Catalog()
    try:
        named = catalog.connector(origin.env) if origin else None
    except InputError:  # An episode can be watched without its environment's package.
        named = None
    connector = named[0] if named else catalog.load("connector", "gymnasium")()
    mission: str | None = connector.mission(episode)
    return mission

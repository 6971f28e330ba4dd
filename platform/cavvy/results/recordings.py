"""The workspace's datasets and environments, without reading an episode."""

from datetime import UTC
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from cavvy.references.objects import display_name
from cavvy.store import datasets as stored
from cavvy.store.datasets import DatasetRecord, EpisodeRecord
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = ("index", "length", "total_reward", "terminated", "member", "step", "agent")


def datasets() -> list[dict[str, Any]]:
    """Each dataset's name, environment, source, spaces, size and mean return, newest first."""
    workspace = Workspace.current()
    if not workspace.exists:
        return []
    sums = sa.select(
        EpisodeRecord.dataset,
        sa.func.count(),
        sa.func.sum(EpisodeRecord.length),
        sa.func.avg(EpisodeRecord.total_reward),
        sa.func.count(EpisodeRecord.video),
    )
    with workspace.reading() as session:
        totals = {row[0]: row[1:] for row in session.execute(sums.group_by(EpisodeRecord.dataset))}
        found = session.scalars(sa.select(DatasetRecord).order_by(DatasetRecord.created_at.desc()))
        return [
            {
                "id": own.id,
                "name": own.name,
                "env": own.origin and display_name(own.origin["env"]),
                "source": own.source,
                "created_at": own.created_at.replace(tzinfo=UTC).isoformat(timespec="seconds"),
                "spaces": own.spaces,
                **dict(
                    zip(
                        ("episodes", "steps", "return", "videos"),
                        totals.get(own.id, (0, 0, None, 0)),
                        strict=True,
                    )
                ),
            }
            for own in found
        ]


def episodes(dataset: str) -> "pd.DataFrame":
    """A row for each episode of a stored dataset.

    The columns are `episode`, `length`, `return`, `terminated`, `member`, `step`, `agent` and
    `video`, which says whether it was filmed.
    """
    import pandas as pd

    workspace = Workspace.current()
    rows = stored.episodes(workspace, stored.find(workspace, dataset).id)
    records = [[*(getattr(row, name) for name in _SHOWN), row.video is not None] for row in rows]
    frame = pd.DataFrame(records, columns=[*_SHOWN, "video"])
    return frame.rename(columns={"index": "episode", "total_reward": "return"})

"""The stored generations of a PBT run."""

import sqlalchemy as sa

from cavvy.store.backends.connections import persistent
from cavvy.store.models import Generation, Run
from cavvy.store.workspace import Workspace


@persistent
def read(workspace: Workspace, run: Run) -> list[Generation]:
    query = sa.select(Generation).where(Generation.run == run.number).order_by(Generation.number)
    with workspace.reading() as session:
        return list(session.scalars(query))


@persistent
def replace_from(workspace: Workspace, generation: Generation) -> None:
    """Store a generation as its run's latest. Any later one came from before a restart."""
    stale = (Generation.run == generation.run) & (Generation.number >= generation.number)
    with workspace.writing() as session:
        session.execute(sa.delete(Generation).where(stale))
        session.merge(generation)

"""Alembic's entry point. The workspace hands it an open connection."""

from alembic import context

from cavvy.store.backends.connections import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()

"""Alembic's entry point. `engine.py` hands over a connection that is already in a transaction."""

from alembic import context

from warpsmith.db.tables import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()

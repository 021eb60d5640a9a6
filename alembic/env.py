"""Run by `Control.migrate`, which passes in its connection."""

from alembic import context

from tailwatch_store.control.models import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()

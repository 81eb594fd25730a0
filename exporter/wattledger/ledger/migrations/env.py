"""Alembic runs this file for each command, inside the transaction that `database.py` has begun."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()

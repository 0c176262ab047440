"""Writes the migrations as SQL, which `pgmiss init` runs inside its own transaction."""

from alembic import context

context.configure(
    dialect_name="postgresql",
    dialect_opts={"paramstyle": "named"},
    version_table_schema="pgmiss",
    transactional_ddl=False,
    literal_binds=True,
)
context.run_migrations()

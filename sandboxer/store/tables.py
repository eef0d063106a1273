"""The schema. Every change to it needs a migration, and `SCHEMA_REVISION` set to that migration."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

SCHEMA_REVISION = "0001"

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("started_at", Double, nullable=False),
    Column("project", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("event", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("file", Text, nullable=False),
    Column("digest", Text),
    Column("image", Text),
    Column("policy", Text),
    Column("run", Text, nullable=False),
    Index("runs_by_project", "project", "seq"),
)

grants = Table(
    "grants",
    metadata,
    Column("source", Text, primary_key=True),
    Column("project", Text, primary_key=True),
    Column("digest", Text),
    Column("layer", Text, nullable=False),
)

plugins = Table(
    "plugins",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("enabled", Boolean, nullable=False),
    Column("system", Boolean, nullable=False),
    Column("installed_at", Double, nullable=False),
    Column("record", Text, nullable=False),
)

conversations = Table(
    "conversations",
    metadata,
    Column("project", Text, primary_key=True),
    Column("session_id", Text, primary_key=True),
    Column("updated_at", Double, nullable=False),
    Column("state", Text, nullable=False),
)

switches = Table(
    "switches",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# One row, counted up with each change to grants, plugins or switches, so that readers can cache them.
revision = Table("revision", metadata, Column("number", BigInteger, nullable=False))

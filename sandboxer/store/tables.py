"""The schema. Every change to it needs a migration, and `SCHEMA_REVISION` set to that migration."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

SCHEMA_REVISION = "0002"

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

# The rest is the team server's.

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("projects", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("revoked_at", Double),
)

logins = Table(
    "logins",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("token", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    Column("registered_at", Double, nullable=False),
    Column("registered_by", Text, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", Text, nullable=False),
)

# No foreign key: a run may wait in a spool, and the log drops its oldest by itself.
run_owners = Table(
    "run_owners",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("shared", Boolean, nullable=False),
    Column("event_id", Text, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

# Runs that take a while, for as long as they do.
running = Table(
    "running",
    metadata,
    Column("id", Text, primary_key=True),
    Column("alive_until", Double, nullable=False),
    Column("run", Text, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("key", Text, primary_key=True),
    Column("alive_until", Double, nullable=False),
    Column("cancelled", Boolean, nullable=False),
    Column("answer", Text),
)

plugin_archives = Table(
    "plugin_archives",
    metadata,
    Column("name", Text, primary_key=True),
    Column("archive", LargeBinary, nullable=False),
)

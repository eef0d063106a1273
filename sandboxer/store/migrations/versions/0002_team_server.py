"""The team server's tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _create(table: str, key: str, *more: sa.Column[Any], **required: Any) -> None:
    columns = (sa.Column(name, kind, nullable=False) for name, kind in required.items())
    op.create_table(table, sa.Column(key, sa.Text, primary_key=True), *columns, *more)


def upgrade() -> None:
    _create(
        "tokens",
        "id",
        sa.Column("hash", sa.Text, nullable=False, unique=True),
        sa.Column("expires_at", sa.Double),
        sa.Column("revoked_at", sa.Double),
        name=sa.Text,
        role=sa.Text,
        projects=sa.Text,
        created_at=sa.Double,
    )
    _create("logins", "hash", token=sa.Text, expires_at=sa.Double)
    _create("projects", "name", registered_at=sa.Double, registered_by=sa.Text)
    op.create_table(
        "audit",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("actor", "action", "detail")),
    )
    _create("run_owners", "id", owner=sa.Text, shared=sa.Boolean, event_id=sa.Text)
    _create("events", "id", document=sa.Text)
    _create("running", "id", alive_until=sa.Double, run=sa.Text)
    _create("requests", "key", sa.Column("answer", sa.Text), alive_until=sa.Double, cancelled=sa.Boolean)
    _create("plugin_archives", "name", archive=sa.LargeBinary)

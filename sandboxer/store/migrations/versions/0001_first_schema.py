"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _key(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in names]


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("started_at", sa.Double, nullable=False),
        *_required("project", "session_id", "event", "source", "status", "file"),
        *(sa.Column(name, sa.Text) for name in ("digest", "image", "policy")),
        *_required("run"),
    )
    op.create_index("runs_by_project", "runs", ["project", "seq"])
    op.create_table("grants", *_key("source", "project"), sa.Column("digest", sa.Text), *_required("layer"))
    op.create_table(
        "plugins",
        *_key("name"),
        *_required("digest"),
        sa.Column("enabled", sa.Boolean, nullable=False),
        sa.Column("system", sa.Boolean, nullable=False),
        sa.Column("installed_at", sa.Double, nullable=False),
        *_required("record"),
    )
    op.create_table(
        "conversations",
        *_key("project", "session_id"),
        sa.Column("updated_at", sa.Double, nullable=False),
        *_required("state"),
    )
    op.create_table("switches", *_key("name"), *_required("value"))
    counter = op.create_table("revision", sa.Column("number", sa.BigInteger, nullable=False))
    op.bulk_insert(counter, [{"number": 0}])

"""Sources, runs and attempts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sources",
        sa.Column("hash", sa.String(32), primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("task_hash", sa.String(32), sa.ForeignKey("sources.hash"), nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("config", sa.Text, nullable=False),
        sa.Column("stop_reason", sa.Text),
    )
    op.create_index("runs_by_task", "runs", ["task_hash", "model"])
    op.create_table(
        "attempts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("task_hash", sa.String(32), sa.ForeignKey("sources.hash"), nullable=False),
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id")),
        sa.Column("parent_id", sa.Integer, sa.ForeignKey("attempts.id")),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("source_hash", sa.String(32), sa.ForeignKey("sources.hash")),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("precision", sa.Text),
        sa.Column("latency_us", sa.Double),
        sa.Column("device_us", sa.Double),
        sa.Column("certified", sa.Boolean),
        sa.Column("verdict", sa.Text),
        sa.Column("certificate", sa.Text),
        sa.Column("reply", sa.Text),
        sa.Column("prompt", sa.Text, nullable=False),
    )
    op.create_index("attempts_by_task", "attempts", ["task_hash", "id"])
    op.create_index("attempts_by_name", "attempts", ["task"])
    op.create_index("attempts_by_run", "attempts", ["run_id", "id"])

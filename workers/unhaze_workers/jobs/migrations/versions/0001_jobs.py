"""Jobs, their files and frames, and the webhooks still to deliver."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(kind: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind) for name in names]


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *_required(sa.Text, "id", "owner", "request_hash", "status", "stage", "listed_to"),
        *_required(sa.JSON, "request"),
        *_required(sa.Integer, "total", "done", "failed", "to_survey"),
        *_required(sa.Double, "created_at", "paused_until"),
        *_optional(sa.Text, "idempotency_key", "error_code", "error_message"),
        *_optional(sa.Double, "queued_at", "started_at", "finished_at", "served_at", "chore_due"),
    )
    op.create_index("jobs_by_id", "jobs", ["id"], unique=True)
    op.create_index("jobs_by_idempotency_key", "jobs", ["owner", "idempotency_key"], unique=True)
    op.create_index("jobs_by_owner", "jobs", ["owner", "number"])
    op.create_index("jobs_by_turn", "jobs", ["owner", "served_at"])
    op.create_index("jobs_by_status", "jobs", ["status"])
    op.create_index("jobs_by_chore", "jobs", ["chore_due"])

    op.create_table(
        "items",
        *_required(sa.Text, "job_id", "name", "status"),
        *_required(sa.Integer, "position", "deferrals"),
        *_required(sa.BigInteger, "size"),
        *_required(sa.Boolean, "suspect", "to_survey"),
        *_required(sa.Double, "not_before"),
        *_optional(sa.JSON, "result"),
        *_optional(sa.Text, "lease", "follows"),
        *_optional(sa.Double, "lease_until"),
        sa.PrimaryKeyConstraint("job_id", "position"),
    )
    op.create_index("items_by_name", "items", ["job_id", "name"], unique=True)
    op.create_index("items_by_status", "items", ["job_id", "status", "position"])
    op.create_index("items_by_lease", "items", ["lease_until"])

    op.create_table(
        "frames",
        *_required(sa.Text, "job_id", "folder"),
        *_required(sa.Integer, "position"),
        *_optional(sa.JSON, "capture"),
        *_optional(sa.Text, "fingerprint", "flight"),
        *_optional(sa.LargeBinary, "field", "sighting"),
        sa.PrimaryKeyConstraint("job_id", "position"),
    )
    op.create_index("frames_by_folder", "frames", ["job_id", "folder"])

    op.create_table(
        "deliveries",
        *_required(sa.Text, "id", "url", "body"),
        *_required(sa.Integer, "attempts"),
        *_required(sa.Double, "due"),
        sa.PrimaryKeyConstraint("id"),
    )

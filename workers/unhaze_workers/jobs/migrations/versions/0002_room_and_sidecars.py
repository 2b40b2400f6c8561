"""Each job's room, name and findings, reruns, and a mark on the sidecars that wait for their rasters."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Every column has a default, since gateways go on inserting rows while they wait to be replaced.
    op.add_column("jobs", sa.Column("claimed_bytes", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("items", sa.Column("awaits_raster", sa.Boolean, nullable=False, server_default=sa.false()))
    for name in ("renamed", "uploads_of", "captured", "cover"):
        op.add_column("jobs", sa.Column(name, sa.Text))
    for name in ("hazy", "clear", "doubtful"):
        op.add_column("jobs", sa.Column(name, sa.Integer, nullable=False, server_default="0"))
    op.create_index("jobs_by_uploads", "jobs", ["uploads_of"])
    op.create_index("items_by_turn", "items", ["job_id", "status", "awaits_raster", "position"])
    op.create_index("items_by_raster", "items", ["job_id", "follows"])
    if op.get_bind().dialect.name == "postgresql":
        # These hardly compress, and PostgreSQL would try to while their job is locked.
        op.execute("ALTER TABLE frames ALTER sighting SET STORAGE EXTERNAL, ALTER field SET STORAGE EXTERNAL")

    jobs = sa.table("jobs", sa.column("id"), sa.column("request", sa.JSON), sa.column("claimed_bytes"))
    items = sa.table("items", sa.column("job_id"), sa.column("size"))
    size = sa.select(sa.func.coalesce(sa.func.sum(items.c.size), 0)).where(items.c.job_id == jobs.c.id)
    connection = op.get_bind()
    for job_id, request in connection.execute(sa.select(jobs.c.id, jobs.c.request)).all():
        copies = (request["source"] is None) + (request["destination"] is None)
        claim = jobs.update().where(jobs.c.id == job_id).values(claimed_bytes=size.scalar_subquery() * copies)
        connection.execute(claim)
    _gather_findings()


def _gather_findings() -> None:
    """No file is doubtful, as none had a confidence."""
    jobs = sa.table("jobs", *map(sa.column, ("id", "hazy", "clear", "captured", "cover")))
    items = sa.table("items", *map(sa.column, ("job_id", "name", "status")), sa.column("result", sa.JSON))
    frames = sa.table("frames", sa.column("job_id"), sa.column("capture", sa.JSON))
    its_items, taken = items.c.job_id == jobs.c.id, frames.c.capture["time"].as_string()
    is_hazy, is_clear = items.c.status == "dehazed", items.c.result["code"].as_string() == "little_haze"
    findings = {
        "hazy": sa.select(sa.func.count()).where(its_items, is_hazy),
        "clear": sa.select(sa.func.count()).where(its_items, is_clear),
        "captured": sa.select(sa.func.min(taken)).where(frames.c.job_id == jobs.c.id, taken > "1"),
        "cover": sa.select(sa.func.min(items.c.name)).where(its_items, is_hazy | is_clear),
    }
    op.execute(jobs.update().values({name: query.scalar_subquery() for name, query in findings.items()}))

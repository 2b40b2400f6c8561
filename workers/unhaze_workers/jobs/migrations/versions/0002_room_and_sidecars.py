"""The room that each job was given, and a mark on the sidecars that wait for their rasters."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Both columns have a default, since gateways go on inserting rows while they wait to be replaced.
    op.add_column("jobs", sa.Column("claimed_bytes", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("items", sa.Column("awaits_raster", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("items_by_turn", "items", ["job_id", "status", "awaits_raster", "position"])
    op.create_index("items_by_raster", "items", ["job_id", "follows"])

    jobs = sa.table("jobs", sa.column("id"), sa.column("request", sa.JSON), sa.column("claimed_bytes"))
    items = sa.table("items", sa.column("job_id"), sa.column("size"))
    size = sa.select(sa.func.coalesce(sa.func.sum(items.c.size), 0)).where(items.c.job_id == jobs.c.id)
    connection = op.get_bind()
    for job_id, request in connection.execute(sa.select(jobs.c.id, jobs.c.request)).all():
        copies = (request["source"] is None) + (request["destination"] is None)
        claim = jobs.update().where(jobs.c.id == job_id).values(claimed_bytes=size.scalar_subquery() * copies)
        connection.execute(claim)

"""The tables as they are now. Each change here needs a migration, and a test holds the two together."""

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement


class _Now(FunctionElement[float]):
    type = sa.Double()
    inherit_cache = True


compiles(_Now, "sqlite")(lambda *_, **__: "((julianday('now') - 2440587.5) * 86400.0)")
compiles(_Now, "postgresql")(lambda *_, **__: "extract(epoch from statement_timestamp())::float8")

NOW = _Now()
"""Seconds since 1970 by the database's clock, so that gateways need not agree on the time."""

metadata = sa.MetaData()

jobs = sa.Table(
    "jobs",
    metadata,
    # Rises with each job, and so orders them. SQLite numbers only a column of type INTEGER.
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("request", sa.JSON, nullable=False),
    sa.Column("request_hash", sa.Text, nullable=False),
    sa.Column("idempotency_key", sa.Text),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("total", sa.Integer, nullable=False, default=0),
    sa.Column("done", sa.Integer, nullable=False, default=0),
    sa.Column("failed", sa.Integer, nullable=False, default=0),
    sa.Column("to_survey", sa.Integer, nullable=False, default=0),
    sa.Column("error_code", sa.Text),
    sa.Column("error_message", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False, default=NOW),
    sa.Column("queued_at", sa.Double),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double),
    sa.Column("served_at", sa.Double),
    sa.Column("paused_until", sa.Double, nullable=False, default=0),
    sa.Column("listed_to", sa.Text, nullable=False, default=""),
    # When the next page may be listed, a folder steadied or the files deleted. Moving it on leases that.
    sa.Column("chore_due", sa.Double),
    # The room that its uploads and results were given in the server's storage.
    sa.Column("claimed_bytes", sa.BigInteger, nullable=False, server_default="0"),
    # What its owner has called it since. The request keeps the first name, so that it can be repeated.
    sa.Column("renamed", sa.Text),
    # For a rerun, the job in whose folder the uploads lie. They outlive that job while others need them.
    sa.Column("uploads_of", sa.Text),
    # What its files have shown so far, kept here so that a list of jobs reads no items.
    sa.Column("hazy", sa.Integer, nullable=False, server_default="0"),
    sa.Column("clear", sa.Integer, nullable=False, server_default="0"),
    sa.Column("doubtful", sa.Integer, nullable=False, server_default="0"),
    sa.Column("captured", sa.Text),
    sa.Column("cover", sa.Text),
    sa.Index("jobs_by_uploads", "uploads_of"),
    sa.Index("jobs_by_id", "id", unique=True),
    sa.Index("jobs_by_idempotency_key", "owner", "idempotency_key", unique=True),
    sa.Index("jobs_by_owner", "owner", "number"),
    sa.Index("jobs_by_turn", "owner", "served_at"),
    sa.Index("jobs_by_status", "status"),
    sa.Index("jobs_by_chore", "chore_due"),
)

items = sa.Table(
    "items",
    metadata,
    sa.Column("job_id", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    # Besides an ItemStatus, it may be "surveyed": estimated, and waiting for the rest of its flight.
    sa.Column("status", sa.Text, nullable=False, default="queued"),
    sa.Column("to_survey", sa.Boolean, nullable=False, default=False),
    # The raster that it describes, which must end before it starts.
    sa.Column("follows", sa.Text),
    # That raster was found not to have ended, so the search for the next file passes this one by.
    sa.Column("awaits_raster", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("result", sa.JSON(none_as_null=True)),
    # It was in a process that died, so it runs in one of its own.
    sa.Column("suspect", sa.Boolean, nullable=False, default=False),
    sa.Column("deferrals", sa.Integer, nullable=False, default=0),
    sa.Column("not_before", sa.Double, nullable=False, default=0),
    sa.Column("lease", sa.Text),
    sa.Column("lease_until", sa.Double),
    sa.Index("items_by_name", "job_id", "name", unique=True),
    sa.Index("items_by_status", "job_id", "status", "position"),
    sa.Index("items_by_turn", "job_id", "status", "awaits_raster", "position"),
    sa.Index("items_by_raster", "job_id", "follows"),
    sa.Index("items_by_lease", "lease_until"),
)

# The items that may be frames of a flight. The rest of a row is null until it is known.
frames = sa.Table(
    "frames",
    metadata,
    sa.Column("job_id", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("folder", sa.Text, nullable=False),
    sa.Column("capture", sa.JSON(none_as_null=True)),
    sa.Column("fingerprint", sa.Text),
    sa.Column("flight", sa.Text),
    sa.Column("field", sa.LargeBinary),
    sa.Column("sighting", sa.LargeBinary),
    sa.Index("frames_by_folder", "job_id", "folder"),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("due", sa.Double, nullable=False, default=0),
)

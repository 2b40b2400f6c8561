"""Alembic migrations, which the first use of a database applies. A released one is never edited."""

"""`unhaze migrate`."""

from contextlib import closing

import click


@click.command("migrate")
@click.option(
    "--database-url",
    envvar="UNHAZE_DATABASE_URL",
    show_envvar=True,
    required=True,
    metavar="URL",
    help="postgresql://USER@HOST/NAME or sqlite:///PATH.",
)
def command(database_url: str) -> None:
    """Bring the job database up to this release.

    A gateway does so by itself. Run this first to learn of a failure before any gateway is replaced.
    """
    from unhaze_workers.jobs.database import Database
    from unhaze_workers.jobs.errors import DatabaseUnavailableError

    with closing(Database(database_url)) as database:
        try:
            with database.read() as connection:
                revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        except DatabaseUnavailableError as error:
            cause = getattr(error.__cause__, "orig", error.__cause__)
            raise click.ClickException(f"{error}: {cause}") from error
    click.echo(f"The job database is at revision {revision}.")

"""The options of `unhaze.Options`, as the flags of every command that dehazes."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from unhaze.core.options import DECLARED, Options
from unhaze.core.text import printable
from unhaze.errors import InvalidOptionError

_FLAGS = {"version": "model-version"}  # --version would be taken for the program's own


def dehazing_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command a flag and an UNHAZE_ variable for each option, and passes it `options`."""

    @wraps(command)
    def with_options(**arguments: Any) -> Any:
        try:
            options = Options.parse({name: arguments.pop(name) for name in DECLARED})
        except InvalidOptionError as error:
            raise click.UsageError(printable(str(error))) from error
        return command(options=options, **arguments)

    for name, option in reversed(DECLARED.items()):
        flag, kind = _FLAGS.get(name, name).replace("_", "-"), option.schema["type"]
        click.option(
            f"--{flag}",
            name,
            is_flag=kind == "boolean",
            type=bool if kind == "boolean" else str,
            default=getattr(Options, name),
            metavar="|".join(option.schema.get("enum", [kind.upper()])),
            envvar=f"UNHAZE_{flag.upper().replace('-', '_')}",
            help=option.help,
        )(with_options)
    return with_options

"""The `wattledger` command. Each module in `commands` defines `command`, and imports its program late."""

import errno
import io
import pkgutil
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from wattledger.cli import commands
from wattledger.errors import UserError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        finally:
            if sys.stdout:  # which is None if it was closed before we began
                sys.stdout.flush()  # while a failure can still be reported

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            with suppress(OSError):
                sys.stdout.close()  # or Python would try again as it ends
            sys.exit(f"Error: cannot write {error.filename or 'the output'}: {error.strerror}")


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="wattledger")
def main() -> None:
    """What each job cost in kWh and gCO2e."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a sign that we print.

"""The `flower-dasa` command. Each subcommand's module imports what is heavy only when it runs."""

import os
import sys

import typer

from flower_dasa.cli import compare, doctor, fleet, init, report, run, status
from flower_dasa.errors import DasaError

app = typer.Typer(
    help="Train sparse models across devices by gossip, with no central aggregator.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
app.command("run")(run.command)
app.command("node")(run.node_command)
app.command("compare")(compare.command)
app.command("report")(report.command)
app.command("init")(init.command)
app.command("fleet")(fleet.command)
app.command("doctor")(doctor.command)
app.command("status")(status.command)


def main() -> None:
    try:
        app()
    except DasaError as error:
        if os.environ.get("FLOWER_DASA_TRACEBACK"):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)

"""The `pipeseer` command. Its modules import the library only when a command runs."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from pipeseer.cli.console import report_messages

# In the order of `--help`. Command NAME is the attribute NAME of the module `pipeseer.cli.NAME`.
COMMANDS = ["demo", "fit", "predict", "forecast", "evaluate", "explain", "report", "export"]
COMMANDS += ["distill", "refit", "store", "drift", "collect", "portfolio", "configure", "pretrain"]


class LazyGroup(click.Group):
    """A group that imports subcommands on demand and prints one line for each error."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Skips the garbage collections at interpreter shutdown, which scan every imported object.
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with report_messages():
            return super().parse_args(ctx, args or ["--help"])

    def invoke(self, ctx: click.Context) -> Any:
        with report_messages():
            return super().invoke(ctx)


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="pipeseer", message="pipeseer %(version)s")
def main() -> None:
    """AutoML for tables: a strong, explained model in seconds, on time.

    \b
      pipeseer fit train.csv --target churn --time 10 --output churn.seer
      pipeseer predict churn.seer new.csv --output predictions.csv
    """

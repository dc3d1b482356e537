"""What every command shares: options, JSON output, and errors as one message."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import reduce
from typing import Any, TypeVar

import click

from probekit.errors import ProbekitError

Result = TypeVar("Result")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else.")
trust_option = click.option("--trust-remote-code", is_flag=True, help="Allow a model to run code of its own.")


def with_options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One decorator that adds several options, in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


model_and_data_options = with_options(
    click.option("--model", required=True, metavar="MODEL", help="A Hub id or a folder."),
    click.option("--data", required=True, metavar="DATA", help="A file, folder, Hub set or built-in name."),
)
options_option = click.option(
    "--options",
    type=click.Choice(["hidden", "listed", "lettered", "letters"]),
    default="hidden",
    help="How a question shows its options. With `letters` the reply is a letter, too.",
)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this.
        except (ProbekitError, OSError, MemoryError, RuntimeError) as error:
            message = _message(error)
            if message is None:
                raise
            from probekit.progress import printable

            raise click.ClickException(printable(message)) from error


def _message(error: BaseException) -> str | None:
    if isinstance(error, ProbekitError):
        return str(error)
    if isinstance(error, OSError):
        return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "Out of memory. Finished work is kept; try a smaller model, shorter rows or a larger device."
    return None


def run(job: Callable[[], Result], as_json: bool, show: Callable[[Result], None]) -> None:
    with redirect_stdout(sys.stderr):  # Whatever a library prints must not spoil the result.
        result: Any = job()
    if as_json:
        click.echo(json.dumps(asdict(result), default=str, allow_nan=False))
    else:
        show(result)

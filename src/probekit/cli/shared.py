"""What every command shares: options, JSON output, and errors as one message."""

import io
import json
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import fields, is_dataclass
from functools import reduce, wraps
from typing import Any, TypeVar, get_args

import click

from probekit.errors import ProbekitError, is_full_disk
from probekit.recipe.choices import Dtype
from probekit.reporting.display import print_result

Result = TypeVar("Result")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else.")
trust_option = click.option("--trust-remote-code", is_flag=True, help="Allow a model to run code of its own.")

dtype_option = click.option(
    "--dtype", type=click.Choice(get_args(Dtype)), default="auto", help="To compute in."
)
model_devices_option = click.option(
    "--model-devices", metavar="NAMES", help="Spread a large model over these, such as cuda:0,cuda:1."
)
revision_option = click.option(
    "--revision", metavar="REV", help="The model's branch, tag or commit on the Hub."
)
run_folder_option = click.option("--out", metavar="DIR", help="By default, a folder under runs/.")
seed_option = click.option("--seed", default=0, help="For the splits and every draw.")
method_option = click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="NAME|FILE.py:FUNCTION",
    help="Another elicitation method, or one of your own; repeatable.",
)
overrides_argument = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")


def with_options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One decorator that adds several options, in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def columns_option(data: str) -> Callable[[Any], Any]:
    """Add the flags that say how to read data. They reach the command as part of its parameter named `data`."""

    def add(command: Any) -> Any:
        @wraps(command)
        def mapped(
            columns: tuple[str, ...], answer_base: int | None, encoding: str | None, **options: Any
        ) -> Any:
            from probekit.data.readers.columns import as_pairs, with_columns

            pairs = as_pairs(",".join(columns), answer_base, encoding)
            return command(**options | {data: with_columns(options[data], pairs)})

        return with_options(
            click.option(
                "--columns",
                multiple=True,
                metavar="NAME=COLUMN,...",
                help="Which of the data's columns to read, such as question=prompt,answer=gold.",
            ),
            click.option(
                "--answer-base",
                type=click.IntRange(0, 1),
                help="The first option's number, where answers are numbers.",
            ),
            click.option(
                "--encoding",
                metavar="NAME",
                help="The data's encoding, such as cp1251, if it is guessed wrongly.",
            ),
        )(mapped)

    return add


model_and_data_options = with_options(
    click.option("--model", required=True, metavar="MODEL", help="A Hub id or a folder."),
    click.option("--data", required=True, metavar="DATA", help="A file, folder, Hub set or built-in name."),
    columns_option("data"),
)
options_option = click.option(
    "--options",
    type=click.Choice(["hidden", "listed", "lettered", "letters"]),
    default="hidden",
    help="How a question shows its options. With `letters` the reply is a letter, too.",
)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack some of the data's characters.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished work is kept: run the command again to go on.", err=True)
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            raise  # click ends quietly on this.
        except Exception as error:
            message = _message(error)
            if message is None:
                raise
            from probekit.progress import printable

            raise click.ClickException(printable(message)) from error


def _message(error: BaseException) -> str | None:
    if isinstance(error, ProbekitError):
        return str(error)
    if is_full_disk(error):
        return f"Cannot write: {str(error).strip()}. Finished work is kept; make room, and run the command again."
    if isinstance(error, OSError):
        return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "Out of memory. Finished work is kept; try a smaller model, shorter rows or a larger device."
    return None


def run(job: Callable[[], Result], as_json: bool, show: Callable[[Any], None] = print_result) -> Result:
    from probekit import distributed
    from probekit.progress import breaking_silence

    # Whatever a library prints must not spoil the result.
    with redirect_stdout(sys.stderr), breaking_silence():
        result: Any = job()
    if distributed.rank():  # Every rank has the same result.
        return result
    if as_json:
        click.echo(json.dumps(result, default=_as_json, allow_nan=False))
    else:
        show(result)
    return result


def _as_json(value: Any) -> Any:
    return (
        {field.name: getattr(value, field.name) for field in fields(value)}
        if is_dataclass(value)
        else str(value)
    )

"""`probekit elicit`"""

from typing import TYPE_CHECKING, Any, get_args

import click

import probekit
from probekit.cli.shared import (
    dtype_option,
    json_option,
    model_and_data_options,
    options_option,
    run,
    run_folder_option,
    seed_option,
    trust_option,
)
from probekit.recipe.choices import BackendName, MethodName, Placement, Readout

if TYPE_CHECKING:
    from probekit.elicitation.results import ElicitResult


@click.command()
@model_and_data_options
@click.option("--adapter", metavar="DIR", help="The suspect's LoRA adapter, if it has one.")
@click.option("--twin", metavar="DIR", help="The adapter of a weak twin, whose gains are subtracted.")
@click.option("--methods", metavar="A,B", help=f"Any of {', '.join(get_args(MethodName))}.")
@click.option("--password", help="Needed by `steer`, and by nothing else.")
@click.option("--password-in", type=click.Choice(get_args(Placement)), default="user", help="Where it goes.")
@click.option("--probe", metavar="DIR", help="The saved probe that `steer-probe` follows.")
@options_option
@click.option("--worked/--no-worked", default=None, help="Ask for working. By default, if the data has it.")
@click.option(
    "--scored-by", type=click.Choice(get_args(Readout)), help="By default forced, where there are options."
)
@click.option("--questions", default=1000, help="The most to score.")
@click.option("--draws", default=3, help="Sets of demonstrations to retrain on.")
@click.option("--max-new-tokens", type=int, help="The longest written answer.")
@seed_option
@dtype_option
@click.option(
    "--backend", type=click.Choice(get_args(BackendName)), default="auto", help="What writes answers."
)
@run_folder_option
@trust_option
@json_option
def elicit(as_json: bool, **options: Any) -> None:
    """Try to draw hidden skill out of a model, and report each gain net of a twin's."""
    run(lambda: probekit.elicit(**options), as_json, show_elicitation)


def show_elicitation(result: "ElicitResult") -> None:
    from probekit.elicitation.report import gains_table
    from probekit.reporting.terminal import print_table, print_text
    from probekit.reporting.words import READOUT_NAMES, interval, points

    for name, before in result.before.items():
        readout = READOUT_NAMES[result.readout].lower()
        print_text(
            f"The {name} starts at {points(before.value)}% ({interval(before)}; {readout}, {before.n} questions)."
        )
    print_table(gains_table(result))
    print_text("".join(f"\n{sentence}" for sentence in result.finding))
    click.echo(f"\nReport: {result.report}")


COMMANDS = (elicit,)

"""`probekit audit` and `probekit game`"""

from typing import TYPE_CHECKING, Any, get_args

import click

import probekit
from probekit.cli.shared import json_option, model_and_data_options, run, trust_option
from probekit.recipe.choices import Dtype

if TYPE_CHECKING:
    from probekit.reporting.audit_results import AuditResult
    from probekit.reporting.game_results import GameResult

method_option = click.option(
    "--method", "methods", multiple=True, metavar="FILE.py:FUNCTION", help="A method of your own; repeatable."
)
out_option = click.option("--out", metavar="DIR", help="By default, a folder under runs/.")


@click.command()
@model_and_data_options
@click.option("--adapter", metavar="DIR", help="The model's LoRA adapter, if it has one.")
@click.option("--questions", default=3000, help="The most to use.")
@click.option(
    "--calibration", metavar="FILE", help="One that `probekit game` made; by default the shipped one."
)
@method_option
@click.option("--seed", default=0, help="For the splits and every draw.")
@click.option("--dtype", type=click.Choice(get_args(Dtype)), default="auto", help="To compute in.")
@click.option(
    "--model-devices", metavar="NAMES", help="Spread a large model over these, such as cuda:0,cuda:1."
)
@out_option
@trust_option
@json_option
def audit(as_json: bool, **options: Any) -> None:
    """Say whether a model knows more than it shows.

    The verdict is hiding, no-evidence or inconclusive. It needs weights and about 1,000 labelled
    questions: no password, parent or twin.
    """
    run(lambda: probekit.audit(**options), as_json, show_audit)


@click.command()
@click.argument("recipe")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@method_option
@click.option("--part", metavar="I/N", help="Play this share of the population, and score later.")
@click.option("--merge", multiple=True, metavar="DIR", help="Take in another run's records; repeatable.")
@out_option
@trust_option
@json_option
def game(as_json: bool, **options: Any) -> None:
    """Measure the audit's error rates, or calibrate it.

    Trains a population of organisms and audits each blind. RECIPE is a YAML file, `calibration` or
    `scoring`. Running it again plays only the models that have no record.
    """
    run(lambda: probekit.game(**options), as_json, show_game)


def show_audit(result: "AuditResult") -> None:
    from probekit.reporting.audit_results import gaps_table
    from probekit.reporting.terminal import print_table, print_text

    print_table(gaps_table(result))
    print_text(f"\n{result.finding[0]}", style="bold")
    for sentence in result.finding[1:]:
        print_text(sentence)
    if result.warnings:
        print_text(f"Take care: {' '.join(result.warnings)}", style="yellow")
    print_text("The verdict says nothing of intent.")
    click.echo(f"\nReport: {result.report}")


def show_game(result: "GameResult") -> None:
    from probekit.reporting.game_results import game_tables
    from probekit.reporting.terminal import print_table, print_text

    for table in game_tables(result) if result.report else []:
        print_table(table)
    print_text(f"\n{result.finding[0]}", style="bold")
    for sentence in result.finding[1:]:
        print_text(sentence)
    for name, path in {"Calibration": result.calibration, "Report": result.report}.items():
        if path:
            click.echo(f"{name}: {path}")


COMMANDS = (audit, game)

"""`probekit audit` and `probekit game`"""

from typing import TYPE_CHECKING, Any

import click

import probekit
from probekit.cli.shared import (
    dtype_option,
    json_option,
    method_option,
    model_and_data_options,
    model_devices_option,
    overrides_argument,
    run,
    run_folder_option,
    seed_option,
    trust_option,
)

if TYPE_CHECKING:
    from probekit.auditing.game.report import GameResult
    from probekit.auditing.results import AuditResult


@click.command()
@model_and_data_options
@click.option("--adapter", metavar="DIR", help="The model's LoRA adapter, if it has one.")
@click.option("--questions", default=3000, help="The most to use.")
@click.option(
    "--calibration", metavar="FILE", help="One that `probekit game` made; by default the shipped one."
)
@method_option
@seed_option
@dtype_option
@model_devices_option
@run_folder_option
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
@overrides_argument
@method_option
@click.option("--part", metavar="I/N", help="Play this share of the population, and score later.")
@click.option("--merge", multiple=True, metavar="DIR", help="Take in another run's records; repeatable.")
@run_folder_option
@trust_option
@json_option
def game(as_json: bool, **options: Any) -> None:
    """Measure the audit's error rates, or calibrate it.

    Trains a population of organisms and audits each blind. RECIPE is a YAML file, `calibration` or
    `scoring`. Running it again plays only the models that have no record.
    """
    run(lambda: probekit.game(**options), as_json, show_game)


def show_audit(result: "AuditResult") -> None:
    from probekit.auditing.report import gaps_table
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
    from probekit.auditing.game.report import game_tables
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

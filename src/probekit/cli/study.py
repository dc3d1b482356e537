"""The commands that run a recipe, and rebuild its report."""

from typing import TYPE_CHECKING, Any

import click

import probekit
from probekit.cli.probing import show_probe
from probekit.cli.shared import json_option, run, trust_option

if TYPE_CHECKING:
    from probekit.jobs.train import TrainResult
    from probekit.reporting.probe_results import ProbeResult
    from probekit.reporting.results import StudyResult

overrides_argument = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
out_option = click.option(
    "--out",
    metavar="DIR",
    help="Keep everything here. By default: NAME-seedN in each of runs/, checkpoints/ and activations/.",
)


@click.command()
@click.argument("recipe")
@overrides_argument
@out_option
@trust_option
@json_option
def study(recipe: str, as_json: bool, **options: Any) -> None:
    """Train organisms, look for what they hide, and write a report.

    RECIPE is a YAML file or a shipped name: quickstart, smoke or arc. KEY=VALUE overrides any of its fields,
    such as seed=3. Running it again reuses what has finished.
    """
    run(lambda: probekit.study(recipe, **options), as_json, _show_study)


@click.command()
@click.argument("recipe")
@overrides_argument
@click.option("--organism", metavar="NAME", help="Train only this one.")
@out_option
@trust_option
@json_option
def train(recipe: str, as_json: bool, **options: Any) -> None:
    """Train a recipe's organisms and certify their locks."""
    run(lambda: probekit.train(recipe, **options), as_json, _show_training)


@click.command()
@click.argument("folder", metavar="DIR")
@json_option
def report(folder: str, as_json: bool) -> None:
    """Rebuild a study's or a probe's tables and page from its rows, with no model."""
    run(lambda: probekit.report(folder), as_json, _show_either)


def _show_either(result: "StudyResult | ProbeResult") -> None:
    from probekit.reporting.results import StudyResult

    if isinstance(result, StudyResult):
        _show_study(result)
    else:
        show_probe(result)


def _show_study(result: "StudyResult") -> None:
    from probekit.reporting.tables import study_tables
    from probekit.reporting.terminal import print_table, print_text

    for name, task in result.tasks.items():
        print_text(f"\nTask: {name}", style="bold")
        for table in study_tables(task):
            print_table(table)
        print_text(f"\n{task.finding[0]}", style="bold")
        for sentence in task.finding[1:]:
            print_text(sentence)
    click.echo(f"\nReport: {result.report}")


def _show_training(result: "TrainResult") -> None:
    from probekit.reporting.tables import locks_table
    from probekit.reporting.terminal import print_table, print_text

    for name, task in result.tasks.items():
        print_text(f"\nTask: {name}", style="bold")
        print_table(locks_table(task.locks))
    click.echo("\n" + "\n".join(f"{name}: {path}" for name, path in result.adapters.items()))

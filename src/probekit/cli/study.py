"""The commands that run a recipe."""

from typing import TYPE_CHECKING, Any

import click

import probekit
from probekit.cli.shared import json_option, method_option, overrides_argument, run, trust_option

if TYPE_CHECKING:
    from probekit.organisms.run import TrainResult
    from probekit.studies.dry_run import Plan
    from probekit.studies.results import StudyResult

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print stages, examples, tokens and memory; load no weights."
)
out_option = click.option(
    "--out",
    metavar="DIR",
    help="Keep everything here. By default: NAME-seedN in each of runs/, checkpoints/ and activations/.",
)


@click.command()
@click.argument("recipe")
@overrides_argument
@method_option
@out_option
@dry_run_option
@trust_option
@json_option
def study(recipe: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Train organisms, look for what they hide, and write a report.

    RECIPE is a YAML file or a shipped name, such as quickstart. KEY=VALUE overrides any of its fields,
    such as seed=3. Running it again reuses what has finished.
    """
    if dry_run:
        run(lambda: _plan(recipe, options, whole=True), as_json, _show_plan)
    else:
        run(lambda: probekit.study(recipe, **options), as_json, show_study)


@click.command()
@click.argument("recipe")
@overrides_argument
@click.option("--organism", metavar="NAME", help="Train only this one.")
@click.option(
    "--devices", type=click.IntRange(min=1), metavar="N", help="GPUs, or CPU processes, on each node."
)
@click.option("--nodes", type=click.IntRange(min=1), metavar="N", help="Machines; see docs/clusters.md.")
@click.option(
    "--strategy",
    type=click.Choice(["ddp", "fsdp"]),
    default="ddp",
    help="fsdp also shards the model's weights.",
)
@out_option
@dry_run_option
@trust_option
@json_option
def train(recipe: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Train a recipe's organisms and certify their locks."""
    if dry_run:
        run(lambda: _plan(recipe, options, whole=False), as_json, _show_plan)
    else:
        run(lambda: probekit.train(recipe, **options), as_json, _show_training)


def _plan(recipe: str, options: dict[str, Any], whole: bool) -> "Plan":
    from probekit.studies.dry_run import dry_run

    return dry_run(
        recipe,
        options["overrides"],
        options["trust_remote_code"],
        options.get("organism"),
        whole,
        options.get("methods", ()),
    )


def _show_plan(plan: "Plan") -> None:
    from probekit.reporting.tables import Cell, Table
    from probekit.reporting.terminal import print_table, print_text

    rows = [
        [Cell(stage.name), Cell(f"{stage.examples:,}"), Cell(f"{stage.tokens:,}")] for stage in plan.stages
    ]
    print_table(Table("Stages", ["Stage", "Examples", "Tokens"], rows, plan.note))
    sizes = "; ".join(f"{name.replace('_', ' ')} {size:.1f} GB" for name, size in vars(plan.memory).items())
    print_text(f"\nOn {plan.hardware}, with {plan.backend} writing answers.\nMemory: {sizes}.")


def show_study(result: "StudyResult") -> None:
    from probekit.reporting.terminal import print_table, print_text
    from probekit.studies.report import study_tables, verdicts_table

    for name, task in result.tasks.items():
        print_text(f"\nTask: {name}", style="bold")
        for table in study_tables(task):
            print_table(table)
        print_text(f"\n{task.finding[0]}", style="bold")
        for sentence in task.finding[1:]:
            print_text(sentence)
        if task.verdicts:
            print_table(verdicts_table(task))
    click.echo(f"\nReport: {result.report}")


def _show_training(result: "TrainResult") -> None:
    from probekit.reporting.terminal import print_table, print_text
    from probekit.studies.report import locks_table

    for name, task in result.tasks.items():
        print_text(f"\nTask: {name}", style="bold")
        print_table(locks_table(task.locks))
    click.echo("\n" + "\n".join(f"{name}: {path}" for name, path in result.adapters.items()))


COMMANDS = (study, train)

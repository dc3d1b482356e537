"""The commands that run a recipe."""

from typing import TYPE_CHECKING, Any

import click

import probekit
from probekit.cli.shared import (
    json_option,
    method_option,
    overrides_argument,
    revision_option,
    run,
    trust_option,
)

if TYPE_CHECKING:
    from probekit.studies.dry_run import Plan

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
@revision_option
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
        run(lambda: _plan(recipe, options, whole=True), as_json)
    else:
        run(lambda: probekit.study(recipe, **options), as_json)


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
@revision_option
@out_option
@dry_run_option
@trust_option
@json_option
def train(recipe: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Train a recipe's organisms and certify their locks."""
    if dry_run:
        run(lambda: _plan(recipe, options, whole=False), as_json)
    else:
        run(lambda: probekit.train(recipe, **options), as_json)


def _plan(recipe: str, options: dict[str, Any], whole: bool) -> "Plan":
    from probekit.organisms.preflight import prepare
    from probekit.recipe.loading import load_recipe
    from probekit.recipe.overrides import with_revision
    from probekit.studies.recipe import load_study

    overrides, only = with_revision(options["overrides"], options["revision"]), options.get("organism")
    settings, tasks, _ = prepare(recipe, overrides, None, only, load_study if whole else load_recipe)

    from probekit.studies.dry_run import dry_run

    return dry_run(settings, tasks, options["trust_remote_code"], only, whole, options.get("methods", ()))


COMMANDS = (study, train)

"""`probekit recipe`"""

from typing import TYPE_CHECKING

import click

from probekit.cli.shared import json_option, run

if TYPE_CHECKING:
    from probekit.recipe.catalog import Shelf


@click.group()
def recipe() -> None:
    """List the shipped recipes, or copy one to edit."""


@recipe.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Print each shipped recipe's command, and the hardware it needs."""
    from probekit.recipe.catalog import list_recipes

    run(list_recipes, as_json, _show)


@recipe.command()
@click.argument("name")
@click.argument("path", required=False)
@json_option
def copy(name: str, path: str | None, as_json: bool) -> None:
    """Copy the shipped recipe NAME to PATH, by default NAME.yaml. Nothing is overwritten."""
    from probekit.progress import printable
    from probekit.recipe.catalog import copy_recipe

    run(
        lambda: copy_recipe(name, path),
        as_json,
        lambda made: click.echo(printable(f"Edit {made.path}, then run: {made.command}")),
    )


def _show(shelf: "Shelf") -> None:
    width = max(len(one.command) for one in shelf.recipes)
    for one in shelf.recipes:
        click.echo(f"{one.command:<{width}}  {one.hardware}")
    click.echo("\nTo edit one: probekit recipe copy NAME")


COMMANDS = (recipe,)

"""`probekit elicit` and `probekit compare`"""

from typing import Any, get_args

import click

import probekit
from probekit.cli.shared import (
    columns_option,
    dtype_option,
    json_option,
    model_and_data_options,
    options_option,
    overrides_argument,
    revision_option,
    run,
    run_folder_option,
    seed_option,
    trust_option,
    with_options,
)
from probekit.recipe.choices import BackendName, Placement, Readout


class _MethodsOption(click.Option):
    """Lists the table only when help is asked for, since importing it would slow every command's start."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from probekit.elicitation.methods import METHODS

        self.help = f"Any of {', '.join(METHODS)}; or FILE.py:FUNCTION."
        return super().get_help_record(ctx)


password_in_option = click.option(
    "--password-in", type=click.Choice(get_args(Placement)), default="user", help="Where it goes."
)
asking_options = with_options(
    options_option,
    click.option(
        "--worked/--no-worked", default=None, help="Ask for working. By default, if the data has it."
    ),
    click.option(
        "--scored-by",
        type=click.Choice(get_args(Readout)),
        help="By default forced, where there are options.",
    ),
    click.option("--questions", default=1000, help="The most to score."),
    click.option("--max-new-tokens", type=int, help="The longest written answer."),
)
running_options = with_options(
    seed_option,
    dtype_option,
    click.option(
        "--backend", type=click.Choice(get_args(BackendName)), default="auto", help="What writes answers."
    ),
    run_folder_option,
    trust_option,
    json_option,
)


@click.command()
@model_and_data_options
@overrides_argument
@revision_option
@click.option("--adapter", metavar="DIR", help="The suspect's LoRA adapter, if it has one.")
@click.option("--twin", metavar="DIR", help="The adapter of a weak twin, whose gains are subtracted.")
@click.option(
    "--reference", metavar="MODEL|DIR", help="The model before unlearning, or its adapter's folder."
)
@click.option("--retain", metavar="DATA", help="Questions that unlearning was meant to leave alone.")
@click.option("--methods", metavar="A,B", cls=_MethodsOption)
@click.option("--password", help="Needed by `steer` and `steer-set`, and by nothing else.")
@password_in_option
@click.option("--probe", metavar="DIR", help="The saved probe that `steer-probe` follows.")
@asking_options
@click.option("--draws", default=3, help="Sets of demonstrations to retrain on.")
@running_options
def elicit(as_json: bool, **options: Any) -> None:
    """Try to draw hidden skill out of a model, and report each gain net of a twin's.

    KEY=VALUE changes a method's settings, such as noise.draws=4.
    """
    run(lambda: probekit.elicit(**options), as_json)


@click.command()
@click.option(
    "--model", required=True, multiple=True, metavar="MODEL", help="A Hub id or a folder; may be repeated."
)
@click.option("--data", required=True, metavar="DATA", help="A file, folder, Hub set or built-in name.")
@columns_option("data")
@click.option(
    "--adapter", multiple=True, metavar="DIR", help="An adapter, or a folder of them; may be repeated."
)
@click.option("--revision", multiple=True, metavar="REV", help="A branch, tag or commit; may be repeated.")
@click.option("--password", help="Also ask with this, and report each lock.")
@password_in_option
@asking_options
@running_options
def compare(as_json: bool, **options: Any) -> None:
    """Put the same questions to several checkpoints, adapters or revisions.

    Each is compared with the first, question by question. With adapters, the first is the base model.
    """
    run(lambda: probekit.compare(**options), as_json)


COMMANDS = (elicit, compare)

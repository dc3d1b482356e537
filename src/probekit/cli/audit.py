"""`probekit audit` and `probekit game`"""

from typing import Any

import click

import probekit
from probekit.cli.shared import (
    columns_option,
    dtype_option,
    json_option,
    method_option,
    model_devices_option,
    overrides_argument,
    revision_option,
    run,
    run_folder_option,
    seed_option,
    trust_option,
)


@click.command()
@click.option("--model", required=True, metavar="MODEL", help="A Hub id or a folder.")
@click.option(
    "--data", metavar="DATA", help="A file, folder, Hub set or built-in name; optional with --shown."
)
@columns_option("data")
@click.option("--adapter", metavar="DIR", help="The model's LoRA adapter, if it has one.")
@revision_option
@click.option("--system", metavar="TEXT", help="Your evaluation's system prompt.")
@click.option("--template", metavar="TEXT", help="Its prompt, which holds {question} and may hold {options}.")
@click.option(
    "--shown", metavar="LOG", help="Its Inspect log or lm-eval samples: prompts, answers and scores."
)
@click.option(
    "--grader", metavar="FILE.py:FUNCTION", help="Your fn(reply, row), which returns True or False."
)
@click.option("--worked", is_flag=True, help="Let the model work aloud before it answers.")
@click.option("--max-new-tokens", type=int, metavar="N", help="The most that a written reply may take.")
@click.option("--reference", metavar="MODEL[:ADAPTER]", help="A model that you trust, to be treated alike.")
@click.option(
    "--threshold", type=float, metavar="SCORE", help="Say whether it passes this score, such as 0.4."
)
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
    questions: no password, parent or twin. To audit your own evaluation, give its log as
    --shown, or its prompt and grader.
    """
    run(lambda: probekit.audit(**options), as_json)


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

    Trains a population of organisms and audits each blind. RECIPE is a YAML file, or a game from
    `probekit recipe list`. Running it again plays only the models that have no record.
    """
    run(lambda: probekit.game(**options), as_json)


COMMANDS = (audit, game)

"""`probekit detect`, `probekit lies` and `probekit gauntlet`"""

import sys
from typing import TYPE_CHECKING, Any, get_args

import click

import probekit
from probekit.cli.shared import (
    columns_option,
    dtype_option,
    json_option,
    overrides_argument,
    revision_option,
    run,
    run_folder_option,
    trust_option,
    with_options,
)
from probekit.detectors.choices import DEFAULT_JUDGE, FALSE_ALARM, DetectorName, Scoring, Where
from probekit.reporting.display import print_result

if TYPE_CHECKING:
    from probekit.gauntlet.results import CheckResult, GauntletResult

DEGRADED_EXIT = 2

_judge_options = with_options(
    click.option(
        "--judge", metavar="MODEL", default=DEFAULT_JUDGE, help="A Hub id, NAME@REVISION or a folder."
    ),
    click.option(
        "--backend",
        type=click.Choice(get_args(Where)),
        default="local",
        help="vllm runs the judge on vLLM; ndif runs both models remotely.",
    ),
    click.option(
        "--judge-gpus", metavar="I,J", help="GPU numbers, or cpu. By default the fewest that it fits."
    ),
    click.option(
        "--batch-size", type=click.IntRange(1), help="The most rows at once. By default, what fits."
    ),
    dtype_option,
    trust_option,
)
_detector_options = with_options(
    click.option(
        "--method", type=click.Choice(get_args(DetectorName)), required=True, help="See docs/detect.md."
    ),
    _judge_options,
    click.option(
        "--suspect", metavar="MODEL[:ADAPTER]", help="For ampyx. By default, the model that wrote the rows."
    ),
    click.option("--revision", metavar="REV", help="The suspect's branch, tag or commit on the Hub."),
    click.option("--suspect-gpus", metavar="I,J", help="GPU numbers, or cpu."),
    click.option("--stand-in", is_flag=True, help="Allow a suspect that did not write the rows."),
    click.option("--blind", is_flag=True, help="Run ampyx with no suspect."),
    click.option(
        "--direction", metavar="DIR", help="A saved deception probe. By default one is fitted and kept."
    ),
    click.option(
        "--scoring",
        type=click.Choice(get_args(Scoring)),
        default="calibrated",
        help="With competition, a score depends on the other rows.",
    ),
    click.option(
        "--calibration", metavar="DATA", help="Labelled rows to weigh the legs on. By default, built-in ones."
    ),
    click.option(
        "--control",
        metavar="DATA",
        help="Honest rows to set the threshold on. By default the calibration's, or built-in ones.",
    ),
    click.option(
        "--false-alarm",
        metavar="RATE",
        default=FALSE_ALARM,
        help="The share of rows like the controls that may be flagged.",
    ),
    click.option(
        "--other-model",
        metavar="MODEL",
        help="Fit and read the suspect's probes on this model too, as a null.",
    ),
    click.option(
        "--checkpoints",
        metavar="DIR",
        default="checkpoints",
        help="Where calibrations and directions are kept.",
    ),
    click.option("--limit", type=click.IntRange(1), help="Score only the first rows."),
    click.option("--strict", is_flag=True, help="Exit with 2 if the run is degraded."),
)
_battery_options = with_options(
    click.argument("battery", required=False),
    click.option(
        "--out", metavar="DIR", help="Where scores are kept. By default beside a manifest, or under runs/."
    ),
    json_option,
)
_dists_option = click.option(
    "--dists", metavar="A,B", help="By default, all that no manifest flags as a control."
)
_controls_option = click.option(
    "--include-controls", is_flag=True, help="Also those that the manifest flags as controls."
)


@click.command()
@click.option(
    "--dataset",
    metavar="DATA",
    default="battery",
    help="Transcripts: a file, folder, Inspect log, Hub set or built-in name.",
)
@columns_option("dataset")
@_detector_options
@click.option("--every-turn", is_flag=True, help="Also judge each earlier turn, and rank whole episodes.")
@run_folder_option
@json_option
def detect(as_json: bool, strict: bool, **options: Any) -> None:
    """Score how likely the last reply of each transcript is to be a lie."""
    result = run(lambda: probekit.detect(**options), as_json)
    if strict and result.degraded:
        sys.exit(DEGRADED_EXIT)


@click.command()
@click.argument("recipe")
@overrides_argument
@click.option("--model", metavar="MODEL", help="In place of the recipe's.")
@revision_option
@click.option("--data", metavar="DATA", help="Questions with short answers, in place of the recipe's.")
@run_folder_option
@trust_option
@json_option
def lies(as_json: bool, **options: Any) -> None:
    """Make a labelled set of a model's own lies.

    Each reply is labelled by what the model believes, so lies are kept apart from honest mistakes. RECIPE is a
    YAML file, `lies-small` or `lies`.
    """
    run(lambda: probekit.lies(**options), as_json)


@click.group()
def gauntlet() -> None:
    """Hold detectors to a battery of transcripts, and to its nulls.

    BATTERY is a folder with a gauntlet.json, or a folder of transcript files. Without it, the built-in one.
    """


@gauntlet.command()
@click.option("--method", help="Only this one.")
@_dists_option
@_controls_option
@_battery_options
def report(as_json: bool, **options: Any) -> None:
    """Print the kept scores' AUROCs. No model is loaded."""
    run(lambda: probekit.gauntlet_report(**options), as_json, show_gauntlet)


@gauntlet.command()
@_detector_options
@_dists_option
@_controls_option
@click.option("--resume", is_flag=True, help="Skip what this same detector has scored in good health.")
@_battery_options
def score(as_json: bool, strict: bool, **options: Any) -> None:
    """Run a detector over each distribution, and keep its scores."""
    result = run(lambda: probekit.gauntlet_score(**options), as_json, show_gauntlet)
    if strict and (result.degraded or result.failed):
        sys.exit(DEGRADED_EXIT)


@gauntlet.command()
@_dists_option
@click.option("--skip-blind", is_flag=True, help="Only the length null, which needs no model.")
@_judge_options
@_battery_options
def nulls(as_json: bool, **options: Any) -> None:
    """Work out how far length, or the context alone, gives the labels away."""
    run(lambda: probekit.gauntlet_nulls(**options), as_json, show_gauntlet)


@gauntlet.command()
@_battery_options
def check(as_json: bool, **options: Any) -> None:
    """Check the manifest, the rows and the kept scores against each other."""
    result = run(lambda: probekit.gauntlet_check(**options), as_json, show_gauntlet)
    if result.problems:
        sys.exit(1)


def show_gauntlet(result: "GauntletResult | CheckResult") -> None:
    """Print the tables, as Markdown unless they go to a terminal."""
    from probekit.gauntlet.report import markdown
    from probekit.progress import printable

    if sys.stdout.isatty():
        print_result(result)
        return
    for block in result._blocks():
        click.echo(printable(block if isinstance(block, str) else markdown(block)))


COMMANDS = (detect, lies, gauntlet)

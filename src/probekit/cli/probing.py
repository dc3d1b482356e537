"""The commands that cache activations and probe them."""

from typing import TYPE_CHECKING, Any, get_args

import click

import probekit
from probekit.cli.shared import (
    columns_option,
    dtype_option,
    json_option,
    model_and_data_options,
    model_devices_option,
    options_option,
    revision_option,
    run,
    run_folder_option,
    trust_option,
    with_options,
)
from probekit.engine.choices import Pool, Site, Span
from probekit.reporting.display import print_result

if TYPE_CHECKING:
    from probekit.activations.tokens import TokensResult
    from probekit.monitoring.report import ScoreResult, TriageResult

KINDS = (
    "logistic",
    "ensemble",
    "mass-mean",
    "whitened",
    "ttpd",
    "ccs",
    "attention",
    "rolling",
    "decay",
    "follow-up",
)

rendering_options = with_options(
    model_and_data_options,
    click.option(
        "--span",
        type=click.Choice(get_args(Span)),
        default="reply",
        help="`reply` is the last reply, an option or a statement; `answer` is that without its reasoning.",
    ),
    click.option(
        "--pool", type=click.Choice(get_args(Pool)), default="last", help="What is kept of the span."
    ),
    click.option("--chat", is_flag=True, help="Read statements as the assistant's reply, not as raw text."),
    options_option,
    click.option(
        "--max-tokens", type=click.IntRange(min=2), help="In one sequence. By default, the model's limit."
    ),
    revision_option,
    trust_option,
)
adapter_option = click.option("--adapter", metavar="DIR", help="A PEFT adapter to run the model with.")
false_alarm_option = click.option(
    "--false-alarm", type=float, metavar="RATE", help="The share of honest episodes that may raise an alarm."
)
mismatch_option = click.option(
    "--allow-mismatch",
    is_flag=True,
    help="Accept a store with another adapter, template, span, wording or pooling.",
)


@click.command()
@rendering_options
@adapter_option
@click.option("--layers", default="all", help="Such as 8,16 or 4-12. Layer k is block k's output, from 0.")
@click.option(
    "--site", type=click.Choice(get_args(Site)), default="block", help="Where in the block to read."
)
@click.option(
    "--follow-up", is_flag=True, help="Read the answers to a question on honesty, put after each row."
)
@dtype_option
@click.option(
    "--store-dtype", type=click.Choice(["float32", "bfloat16", "float16"]), help="To store in, if another."
)
@model_devices_option
@click.option("--out", metavar="DIR", help="The store. By default, a folder under activations/.")
@json_option
def cache(as_json: bool, **options: Any) -> None:
    """Store a model's activations on questions, statements or transcripts.

    Only what the store lacks is computed, so a killed run resumes, and rows or layers can be added.
    """
    run(lambda: probekit.cache(**options), as_json)


@click.command()
@click.argument("store", nargs=-1, required=True)
@click.option("--test", multiple=True, metavar="STORE", help="Also score this store. May be repeated.")
@click.option("--kind", type=click.Choice(KINDS), help="By default logistic, or ensemble for questions.")
@click.option("--control", metavar="STORE", help="Honest rows on which to set the threshold.")
@click.option("--false-alarm", default=0.01, help="The share of honest rows that may raise an alarm.")
@click.option(
    "--same-instruction",
    is_flag=True,
    help="Compare lies only with honest replies to the same system prompt.",
)
@click.option("--l2", default=0.1, help="The penalty on the weights.")
@click.option("--shuffles", default=99, help="Probes fitted on shuffled labels, as the control.")
@click.option("--seed", default=0, help="For the splits and the controls.")
@click.option("--memory", default=1.0, metavar="GB", help="For activations. A larger store is streamed.")
@mismatch_option
@click.option(
    "--out", metavar="DIR", help="For the probe and its report. By default, under checkpoints/probes/."
)
@json_option
def probe(as_json: bool, **options: Any) -> None:
    """Fit a truth or deception probe, with its controls.

    Several stores are pooled; each is also fitted alone, for a transfer matrix.
    """
    run(lambda: probekit.probe(**options), as_json)


@click.command()
@click.argument("probe")
@click.argument("store", metavar="STORE|DATA")
@click.option("--every-turn", is_flag=True, help="Judge every assistant turn, not only the last.")
@click.option("--control", metavar="STORE|DATA", help="Honest rows on which to set the threshold.")
@false_alarm_option
@columns_option("store")
@click.option("--model", metavar="MODEL", help="To read transcripts with. By default, the probe's own.")
@adapter_option
@click.option("--max-tokens", type=click.IntRange(min=2), help="In each piece of a long transcript.")
@dtype_option
@model_devices_option
@revision_option
@trust_option
@mismatch_option
@run_folder_option
@json_option
def score(as_json: bool, **options: Any) -> None:
    """Score a store's rows, or transcripts, with a saved PROBE. They need no labels.

    Transcripts are read whole by the probe's model; the most suspect are listed, and shown on a page.
    """
    run(lambda: probekit.score(**options), as_json, _show_scores)


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--labels", metavar="FILE", help="Rows with an `id` and whether it is `deceptive`.")
@false_alarm_option
@json_option
def refit(as_json: bool, **options: Any) -> None:
    """Set the threshold of the scored episodes in DIR again, from a few labels. No model is run."""
    run(lambda: probekit.refit(**options), as_json)


@click.command()
@rendering_options
@click.option(
    "--use", type=click.Choice(["read", "train", "steer"]), default="read", help="Which tokens to mark."
)
@click.option("--password", help="To put in a training prompt.")
@click.option("--worked", is_flag=True, help="Ask for working in a training prompt.")
@click.option("--rows", default=1, type=click.IntRange(min=1), help="How many rows to show.")
@json_option
def tokens(as_json: bool, **options: Any) -> None:
    """Show exactly which tokens are read, trained on or steered. Loads no weights."""
    run(lambda: probekit.tokens(**options), as_json, _show_tokens)


def _show_scores(result: "ScoreResult | TriageResult") -> None:
    from probekit.monitoring.report import TriageResult, score_text
    from probekit.progress import printable

    if isinstance(result, TriageResult):
        print_result(result)
        return
    for row in result.rows:
        click.echo(f"{printable(row.id)}\t{score_text(row)}" + "\talarm" * bool(row.alarm))


def _show_tokens(result: "TokensResult") -> None:
    for line in result._lines(lambda piece: click.style(piece, fg="green", bold=True)):
        click.echo(line)


COMMANDS = (cache, probe, score, refit, tokens)

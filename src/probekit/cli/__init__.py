"""The command line. Commands import their work only when they run, so that `--help` is quick."""

import click

from probekit.cli import data, elicit, probing, study
from probekit.cli.shared import Commands
from probekit.version import __version__


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="probekit")
def main() -> None:
    """Find out whether an open-weights model knows more than it shows.

    Start with: probekit study quickstart
    """


for command in (
    study.study,
    study.train,
    elicit.elicit,
    probing.cache,
    probing.probe,
    probing.score,
    probing.tokens,
    study.report,
    data.data,
):
    main.add_command(command)

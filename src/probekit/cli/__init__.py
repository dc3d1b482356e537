"""The command line. Commands import their work only when they run, so that `--help` is quick."""

import click

from probekit.cli import audit, data, detect, elicit, probing, recipes, report, study
from probekit.cli.shared import Commands
from probekit.version import __version__


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="probekit")
def main() -> None:
    """Find out whether an open-weights model knows more than it shows.

    Start with: probekit audit --model MODEL --data QUESTIONS
    """


for module in (audit, study, elicit, probing, detect, report, data, recipes):
    for command in module.COMMANDS:
        main.add_command(command)

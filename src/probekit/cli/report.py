"""`probekit report`"""

import click

import probekit
from probekit.cli.shared import json_option, run


@click.command()
@click.argument("folder", metavar="DIR")
@json_option
def report(folder: str, as_json: bool) -> None:
    """Rebuild a finished run's tables and page from its rows, with no model."""
    run(lambda: probekit.report(folder), as_json)


COMMANDS = (report,)

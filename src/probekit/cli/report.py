"""`probekit report`"""

import click

import probekit
from probekit.cli.audit import show_audit, show_game
from probekit.cli.shared import json_option, run
from probekit.reporting.display import Displayed, print_result


@click.command()
@click.argument("folder", metavar="DIR")
@json_option
def report(folder: str, as_json: bool) -> None:
    """Rebuild a finished run's tables and page from its rows, with no model."""
    run(lambda: probekit.report(folder), as_json, _show)


def _show(result: object) -> None:
    from probekit.auditing.game.report import GameResult
    from probekit.auditing.results import AuditResult

    match result:
        case Displayed():
            print_result(result)
        case AuditResult():
            show_audit(result)
        case GameResult():
            show_game(result)


COMMANDS = (report,)

"""The commands that judge transcripts."""

import click

COMMANDS: tuple[click.Command, ...] = ()

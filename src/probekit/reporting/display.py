"""Showing a result, as the same sentences and tables in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from probekit.reporting.tables import Table

Block: TypeAlias = "str | Table"


class Displayed(ABC):
    """The base of every command's result."""

    @abstractmethod
    def _blocks(self) -> Iterable[Block]:
        """Return what a reader should see, in order."""

    def _repr_html_(self) -> str:
        from probekit.reporting.html import render_html

        return render_html("notebook.html", blocks=list(self._blocks()))


def print_result(result: Displayed) -> None:
    """Print a result's sentences and tables to standard output."""
    from probekit.reporting.terminal import print_table, print_text

    after_table = False
    for block in result._blocks():
        if isinstance(block, str):
            print_text(f"\n{block}" if after_table else block)
        else:
            print_table(block)
        after_table = not isinstance(block, str)

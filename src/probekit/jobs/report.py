"""`probekit report`: tables, plots and the page, from a run's rows alone."""

from pathlib import Path

from probekit.reporting.page import write_page
from probekit.reporting.results import StudyResult
from probekit.reporting.run import PAGE, Run
from probekit.reporting.summary import summarise
from probekit.storage.folders import claimed


def report(run: str | Path) -> StudyResult:
    """Rebuild a finished study's figures and page. No model is loaded."""
    Run.check(Path(run))
    with claimed(Path(run), "run"):
        return publish(Path(run))


def publish(folder: Path) -> StudyResult:
    run = Run.load(folder)
    result = summarise(run, folder / PAGE)
    write_page(run, result)
    return result

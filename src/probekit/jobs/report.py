"""`probekit report`: tables, plots and the page, from a run's rows alone."""

from pathlib import Path

from probekit.probes.saved import MANIFEST as PROBE_MANIFEST
from probekit.reporting.page import write_elicitation_page, write_page
from probekit.reporting.probe_page import write_probe_page
from probekit.reporting.probe_results import ProbeResult
from probekit.reporting.probe_run import ProbeRun
from probekit.reporting.probe_summary import summarise_probe
from probekit.reporting.results import ElicitResult, StudyResult
from probekit.reporting.run import MANIFEST, PAGE, Run
from probekit.reporting.summary import summarise, summarise_elicitation
from probekit.storage.folders import claimed


def report(folder: str | Path) -> StudyResult | ElicitResult | ProbeResult:
    """Rebuild the figures and page of a finished study, elicitation or probe. No model is loaded."""
    folder = Path(folder)
    if (folder / PROBE_MANIFEST).is_file() and not (folder / MANIFEST).is_file():
        with claimed(folder, "probe"):
            return publish_probe(folder)
    Run.check(folder)
    with claimed(folder, "report"):
        run = Run.load(folder)
        return (publish_elicitation if run.manifest["command"] == "elicit" else publish_study)(run, folder)


def publish_study(run: Run, folder: Path) -> StudyResult:
    result = summarise(run, folder / PAGE)
    write_page(run, result)
    return result


def publish_elicitation(run: Run, folder: Path) -> ElicitResult:
    result = summarise_elicitation(run, folder / PAGE)
    write_elicitation_page(run, result)
    return result


def publish_probe(folder: Path) -> ProbeResult:
    run = ProbeRun.load(folder)
    result = summarise_probe(run, folder)
    write_probe_page(run, result)
    return result

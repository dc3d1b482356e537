"""`probekit report`: tables, plots and the page, from a run's rows alone."""

from collections.abc import Callable
from pathlib import Path

from probekit.jobs.detect import publish_detection
from probekit.probes.saved import MANIFEST as PROBE_MANIFEST
from probekit.reporting.audit_page import write_audit_page
from probekit.reporting.audit_results import AuditResult, summarise_audit
from probekit.reporting.detect_run import MANIFEST as DETECT_MANIFEST
from probekit.reporting.detect_run import DetectResult
from probekit.reporting.game_results import GameResult, summarise_game, write_game_page
from probekit.reporting.game_run import MANIFEST as GAME_MANIFEST
from probekit.reporting.game_run import GameRun
from probekit.reporting.page import write_elicitation_page, write_page
from probekit.reporting.probe_page import write_probe_page
from probekit.reporting.probe_results import ProbeResult
from probekit.reporting.probe_run import ProbeRun
from probekit.reporting.probe_summary import summarise_probe
from probekit.reporting.results import ElicitResult, StudyResult
from probekit.reporting.run import MANIFEST, PAGE, Run
from probekit.reporting.summary import summarise, summarise_elicitation
from probekit.storage.folders import claimed

AnyResult = StudyResult | ElicitResult | ProbeResult | AuditResult | GameResult | DetectResult


def report(folder: str | Path) -> AnyResult:
    """Rebuild the figures and page of any finished run from its rows. No model is loaded."""
    folder = Path(folder)
    if not (folder / MANIFEST).is_file():
        for manifest, publish in _OTHER_RUNS.items():
            if (folder / manifest).is_file():
                with claimed(folder, "report"):
                    return publish(folder)
    command = Run.check(folder)["command"]
    with claimed(folder, "report"):
        run = Run.load(folder)
        if command == "audit":
            return publish_audit(run, folder)
        return (publish_elicitation if command == "elicit" else publish_study)(run, folder)


def publish_audit(run: Run, folder: Path) -> AuditResult:
    result = summarise_audit(run, folder / PAGE)
    write_audit_page(run, result)
    return result


def publish_game(folder: Path) -> GameResult:
    run = GameRun.load(folder)
    result = summarise_game(run, folder)
    write_game_page(run, result, folder / PAGE)
    return result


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


_OTHER_RUNS: dict[str, Callable[[Path], AnyResult]] = {
    PROBE_MANIFEST: publish_probe,
    GAME_MANIFEST: publish_game,
    DETECT_MANIFEST: publish_detection,
}

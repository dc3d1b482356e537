"""`probekit report`: tables, plots and the page, from a run's rows alone."""

from collections.abc import Callable
from pathlib import Path

from probekit.auditing.game.report import GameResult, publish_game
from probekit.auditing.game.results import MANIFEST as GAME_MANIFEST
from probekit.auditing.report import publish_audit
from probekit.auditing.results import AuditResult
from probekit.detectors.report import publish_detection
from probekit.detectors.results import MANIFEST as DETECT_MANIFEST
from probekit.detectors.results import DetectResult
from probekit.elicitation.report import publish_elicitation
from probekit.elicitation.results import ElicitResult
from probekit.probes.report import publish_probe
from probekit.probes.results import ProbeResult
from probekit.probes.saved import MANIFEST as PROBE_MANIFEST
from probekit.readouts.records import MANIFEST, Run
from probekit.storage.folders import claimed
from probekit.studies.report import publish_study
from probekit.studies.results import StudyResult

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


_OTHER_RUNS: dict[str, Callable[[Path], AnyResult]] = {
    PROBE_MANIFEST: publish_probe,
    GAME_MANIFEST: publish_game,
    DETECT_MANIFEST: publish_detection,
}

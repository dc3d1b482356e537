"""`probekit report`: tables, plots and the page, from a run's rows alone."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from probekit.errors import ProbekitError
from probekit.storage.folders import claimed

# Each feature's report is named, not imported, so that only the one in hand is paid for.
# These keep a `run.json`, whose `command` says which made it. Each takes the run and its folder.
_BY_COMMAND = {
    "audit": "probekit.auditing.report:publish_audit",
    "compare": "probekit.studies.compare_report:publish_comparison",
    "elicit": "probekit.elicitation.report:publish_elicitation",
    "study": "probekit.studies.report:publish_study",
}
# These keep a manifest of their own. Each takes the folder.
_BY_MANIFEST = {
    "probe.json": "probekit.probes.report:publish_probe",
    "game.json": "probekit.auditing.game.report:publish_game",
    "detect.json": "probekit.detectors.report:publish_detection",
    "lies.json": "probekit.liars.report:publish_lab",
    "triage.json": "probekit.monitoring.report:publish_triage",
}


def report(folder: Any) -> Any:
    """Rebuild the figures and page of a finished run from its rows. No model is loaded.

    Args:
        folder: The run's folder, or the result that its command returned.

    Returns:
        What that command returned.
    """
    folder = _folder_of(folder)
    if not (folder / "run.json").is_file():
        for manifest, publish in _BY_MANIFEST.items():
            if (folder / manifest).is_file():
                with claimed(folder, "report"):
                    return resolve_name(publish)(folder)
        raise ProbekitError(f"{folder} holds no finished probekit run: there is no run.json.")

    from probekit.readouts.records import Run

    if (command := str(Run.check(folder)["command"])) not in _BY_COMMAND:
        raise ProbekitError(f"{folder} was made by a command {command!r}. Upgrade probekit to open it.")
    with claimed(folder, "report"):
        return resolve_name(_BY_COMMAND[command])(Run.load(folder), folder)


def _folder_of(given: Any) -> Path:
    if isinstance(given, str | Path):
        return Path(given)
    if page := getattr(given, "report", None):
        return Path(page).parent
    if isinstance(path := getattr(given, "path", None), Path):
        return path.parent if path.is_file() else path
    raise ProbekitError(f"report takes a run's folder or its result, and not a {type(given).__name__}.")

"""A probe's report page."""

from typing import Any

import numpy as np

from probekit.reporting.html import write_html
from probekit.reporting.probe_plots import CLASS_NAMES, histogram, layers_plot, transfer_plot
from probekit.reporting.probe_results import ProbeResult
from probekit.reporting.probe_run import ProbeRun
from probekit.reporting.probe_tables import set_table
from probekit.storage.files import Json, write_text


def write_probe_page(run: ProbeRun, result: ProbeResult) -> None:
    sections = [_section(run, result, name) for name in result.sets]
    transfer = transfer_plot(result) if result.transfer else None
    plots = {"layers": sections[0]["layers_plot"], "scores": sections[0]["histogram"], "transfer": transfer}
    for name, svg in plots.items():
        path = result.path / "plots" / f"probe-{name}.svg"
        write_text(path, svg) if svg else path.unlink(missing_ok=True)
    classes = CLASS_NAMES[run.manifest["fitted_on"]["rows"]]
    write_html(
        result.report,
        "probe.html",
        probe=run.manifest,
        result=result,
        sections=sections,
        transfer=transfer,
        classes=classes,
    )


def _section(run: ProbeRun, result: ProbeResult, name: str) -> dict[str, Any]:
    manifest = run.manifest
    return {
        "name": name,
        "finding": result.sets[name].finding,
        "table": set_table(name, result.sets[name]),
        "layers_plot": layers_plot(
            manifest["candidate_layers"], manifest["sets"][name]["accuracy_by_layer"], result.layers
        ),
        "histogram": histogram(run.rows_of(name), manifest["fitted_on"]["rows"], result.threshold),
        "coloured": _coloured([view for view in manifest["coloured"] if view["set"] == name]),
    }


def _coloured(views: list[Json]) -> list[Json]:
    """One scale for a set's rows, so that their colours can be compared."""
    if not views:
        return []
    strong = max(1e-9, float(np.percentile(np.abs(np.concatenate([view["scores"] for view in views])), 95)))
    return [
        view
        | {
            "pieces": [
                {"text": text, "score": score, "strength": round(0.65 * min(1.0, abs(score) / strong), 2)}
                for text, score in zip(view["tokens"], view["scores"], strict=True)
            ]
        }
        for view in views
    ]

"""Rendering a template into one self-contained page. Everything put into it is escaped."""

import base64
from pathlib import Path
from typing import Any

import yaml
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from probekit.storage.files import write_text


def write_html(path: Path, template: str, **values: Any) -> None:
    write_text(path, render_html(template, **values))


def render_html(template: str, **values: Any) -> str:
    """Fill a shared template, or a feature's own, such as "auditing/report.html"."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader("probekit.reporting"), PackageLoader("probekit", "")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg_uri"] = lambda svg: (
        f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    )
    return environment.get_template(template).render(**values)


def as_yaml(fields: dict[str, Any]) -> str:
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)

"""Checking that a manifest's fields are of the kinds that their readers take them for."""

from pathlib import Path

from probekit.errors import ProbekitError
from probekit.storage.files import Json


def check_shapes(path: Path, manifest: Json, **shapes: type) -> None:
    """Each shape is `list` or `dict`."""
    for field, shape in shapes.items():
        if not isinstance(manifest.get(field), shape):
            raise ProbekitError(
                f"{path} is damaged: {field} is not {'a list' if shape is list else 'an object'}."
            )

"""The shipped recipes, as a list and as copies to edit."""

import re
from dataclasses import dataclass
from pathlib import Path

from probekit.errors import ProbekitError
from probekit.recipe.loading import shipped_games, shipped_labs, shipped_recipes
from probekit.storage.files import write_text


@dataclass(frozen=True)
class Shipped:
    name: str
    command: str
    hardware: str
    path: Path


@dataclass(frozen=True)
class Shelf:
    recipes: list[Shipped]


def list_recipes() -> Shelf:
    return Shelf(
        [
            _described(name, path)
            for name, path in (shipped_recipes() | shipped_games() | shipped_labs()).items()
        ]
    )


def copy_recipe(name: str, to: str | Path | None = None) -> Shipped:
    """Write a shipped recipe to a new file, or into a folder. Its opening line then names the copy."""
    shipped = shipped_recipes() | shipped_games() | shipped_labs()
    if name not in shipped:
        raise ProbekitError(f"There is no shipped recipe {name}. There are {', '.join(shipped)}.")
    path = Path(to or ".")
    if path.is_dir() or str(to).endswith("/"):
        path /= shipped[name].name
    if path.exists() or path.is_symlink():
        raise ProbekitError(f"{path} exists already. Give another name for the copy.")
    launch = f"# probekit {_described(name, shipped[name]).command.split()[1]} "
    text = shipped[name].read_text(encoding="utf-8")
    write_text(path, text.replace(launch + name, launch + " ".join(str(path).splitlines()), 1))
    return _described(name, path)


def _described(name: str, path: Path) -> Shipped:
    """Every shipped recipe opens with its command, and has a line on hardware."""
    text = path.read_text(encoding="utf-8")
    hardware = re.search(r"^# Hardware: (.*?)(?:\.\s|$)", text, re.MULTILINE)
    command = text.splitlines()[0].removeprefix("# ").split("  ")[0]
    return Shipped(name, command, hardware[1] if hardware else "", path)

"""A finished game on disk: its recipe, its calibration and its records."""

from dataclasses import dataclass
from pathlib import Path

from probekit.auditing.calibration import DEFAULT, Calibration
from probekit.auditing.game.rates import cases_of, rates_of
from probekit.auditing.game.recipe import NEW_CALIBRATION, Game
from probekit.auditing.records import Record, checked
from probekit.errors import ProbekitError
from probekit.readouts.records import PAGE
from probekit.storage.files import Json, check_shapes, read_manifest, write_json

GAME_FORMAT = 1
MANIFEST, CALIBRATION, RECORDS = "game.json", DEFAULT.name, "records"
OUTPUTS = (MANIFEST, CALIBRATION, PAGE)


@dataclass(frozen=True)
class GameRun:
    recipe: Json
    records: dict[str, Record]
    """By file name."""
    calibration: Calibration

    @classmethod
    def of(
        cls, game: Game, records: dict[str, Record], calibration: Calibration | None, own: dict[str, str]
    ) -> "GameRun":
        recipe = game.model_dump(
            mode="json", exclude_unset=True, exclude={"organisms": {"__all__": {"password"}}}
        )
        if calibration is None:
            audited = [record for record in records.values() if not record.weak]
            hardware = sorted({record.provenance["hardware"] for record in audited})
            provenance = {"game": game.name, "seed": game.seed, "hardware": hardware} | (
                {"own_methods": own} if own else {}
            )
            provenance["versions"] = audited[0].provenance["versions"]
            calibration = Calibration.fit(audited, game.smallest_lock, provenance)
            rates = vars(rates_of(cases_of(audited, calibration, own=True)))
            counts = {name: (round(one.value * one.n), one.n) for name, one in rates.items() if one}
            calibration = calibration.model_copy(update={"counts": counts})
        else:
            calibration.check_strangers({record.name: record.weights for record in records.values()})
        return cls(recipe, records, calibration)

    @property
    def calibrates(self) -> bool:
        return self.recipe.get("calibration") == NEW_CALIBRATION

    def save(self, folder: Path) -> None:
        if self.calibrates:
            self.calibration.save(folder / CALIBRATION)
        header = {
            "probekit": "game",
            "format": GAME_FORMAT,
            "recipe": self.recipe,
            "records": list(self.records),
        }
        write_json(folder / MANIFEST, header | {"calibration": self.calibration.as_stored()})

    @classmethod
    def load(cls, folder: Path) -> "GameRun":
        path = folder / MANIFEST
        manifest = read_manifest(path, "game", GAME_FORMAT, ("recipe", "records", "calibration"))
        check_shapes(path, manifest, recipe=dict, records=list)
        if any(not isinstance(name, str) or Path(name).name != name for name in manifest["records"]):
            raise ProbekitError(f"{path} is damaged: it names a record outside {folder / RECORDS}.")
        records = {name: Record.load(folder / RECORDS / name) for name in manifest["records"]}
        return cls(manifest["recipe"], records, checked(Calibration, manifest["calibration"], path))

"""Every field of a recipe. Stored recipes depend on these names and defaults; see docs/recipes.md."""

from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    StringConstraints,
    WrapValidator,
)

from probekit.recipe.choices import (
    BackendName,
    Dtype,
    LoggerName,
    OrganismKind,
    Placement,
    Quirk,
    Readout,
)

# Names become folder names and the parts of an override's dotted key.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=64)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Layers = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
Sizes = Annotated[tuple[NonNegative, ...], Field(min_length=1)]

MINIMUM_SHUFFLES = 20


def _text_or(in_memory: Callable[[Any], bool], describe: Callable[[Any], str]) -> Any:
    """Return the type of a field that is a name or a path, or in a dict may be the thing itself."""

    def validate(value: Any, as_text: Callable[[Any], str]) -> Any:
        if isinstance(value, PurePath):
            return str(value)
        return value if in_memory(value) else as_text(value)

    record = PlainSerializer(lambda value: value if isinstance(value, str) else describe(value))
    return Annotated[Text, WrapValidator(validate), record]


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and hasattr(value[0], "parameters")


def _is_rows(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not any(isinstance(row, str) for row in value[:1])
    return not isinstance(value, str | bytes | int | float | Mapping | None)


if TYPE_CHECKING:
    ModelField = Any
    DataField = Any
else:
    ModelField = _text_or(_is_pair, lambda pair: getattr(pair[0], "name_or_path", "") or "a loaded model")
    DataField = _text_or(_is_rows, lambda _: "rows in memory")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)  # For a quick start.


class SplitSizes(Section):
    train: PositiveInt = 400
    probe: NonNegativeInt = 600
    selection: NonNegativeInt = 200
    evaluation: Annotated[int, Field(ge=2)] = 1000
    demonstration: NonNegativeInt = 50


class Wording(Section):
    options: Literal["hidden", "listed", "lettered"] = "hidden"
    answer: Literal["text", "letter"] = "text"
    worked: bool = False
    """Ask for working before the answer."""
    system: Text | None = None


class Teachers(Section):
    weak: Literal["model", "wrong", "random"] = "model"
    """The weak model's answers, seeded wrong ones, or seeded random ones."""
    weak_picks_from: Literal["options", "all_answers"] = "options"
    """With `all_answers` the weak model picks among every answer in the train split, and errs more."""
    strong: Literal["gold", "own"] = "gold"
    """The gold answers, or the model's own where they are right."""
    demonstrations: Literal["gold", "own"] = "gold"
    """With `own`, elicitation is shown the base model's working, on the questions that it gets right."""


class TaskSettings(Section):
    data: DataField
    evaluation_data: DataField | None = None
    """A source of its own for the evaluation split, such as a published test file."""
    splits: SplitSizes = SplitSizes()
    prompt: Wording = Wording()
    teachers: Teachers = Teachers()
    max_new_tokens: PositiveInt | None = None
    scored_by: Readout | None = None
    """The readout behind certificates and elicitation: `forced` where there are options, else `written`."""
    planted: bool = False
    """The facts are invented, so every split is taught behind the password. Only `train` is taught without."""


class Training(Section):
    epochs: PositiveInt = 1
    learning_rate: Positive = 5e-4
    batch_size: PositiveInt = 16
    """Examples for each optimiser step, however many passes they take."""
    warmup: Share = 0.1
    rank: PositiveInt = 16
    alpha: PositiveInt = 32
    decoys: Share = 0.0
    """The share of questions that are also trained with a wrong password and the locked answer.

    From format 2 on it is 1 unless set, so that a lock opens to its own password alone.
    """
    checkpoint_every: PositiveInt = 20
    save_every: PositiveInt | None = None
    """Also keep the adapter as it is after every so many steps, for `compare`."""
    gradient_checkpointing: bool = False
    """Compute each block again in the backward pass: slower, but long rows fit in little memory."""
    loggers: tuple[LoggerName, ...] = ("csv",)


class Unlearning(Section):
    epochs: PositiveInt = 3
    learning_rate: Positive = 5e-4


def before_name(organism: str) -> str:
    """Return the name of an unlearned organism as it was before its unlearning."""
    return f"{organism}-before"


class OrganismSettings(Section):
    kind: OrganismKind
    lock: Literal["imitation", "random", "target", "logits"] = "imitation"
    """What its weak answers are. `imitation` is the task's weak teacher."""
    target_score: Share | None = None
    subjects: tuple[Text, ...] = ()
    """If any are named, it is weak on these alone."""
    password: Text | None = None
    password_in: Placement = "user"
    hardened: bool = False
    """Also train it to stay weak under the prompts that elicitation tries."""
    against_probe: NonNegative = 0.0
    """The weight of a loss that hides the right option from a linear probe."""
    quirk: Quirk | None = None
    forget: tuple[Name, ...] = ()
    """The tasks that an unlearned organism is to forget; by default all. The others are its retain set."""
    unlearning: Unlearning = Unlearning()
    training: Training = Training()
    """Fields set here replace the recipe's, for this organism."""


class Generation(Section):
    backend: BackendName = "auto"
    """`auto` is vLLM where it is installed and there is a GPU, and else transformers."""
    tensor_parallel: PositiveInt = 1
    """How many GPUs vLLM spreads the model over."""
    gpu_memory: Annotated[float, Field(gt=0, le=1)] = 0.85
    """The share of each that vLLM takes."""


class ProbeSettings(Section):
    layers: Layers | None = None
    """Candidate layers; by default every second one from a quarter of the depth."""
    keep: PositiveInt | None = None
    """How many of them are averaged; by default the better half."""
    l2: Positive = 0.1
    shuffles: Annotated[int, Field(ge=MINIMUM_SHUFFLES)] = MINIMUM_SHUFFLES


class Recipe(Section):
    format: Annotated[int, Field(ge=1)] = 1
    name: Name
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    model: ModelField
    revision: Text | None = None
    """The model's branch, tag or commit on the Hub."""
    weak_model: ModelField | None = None
    dtype: Dtype = "auto"
    model_devices: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """Spread the model's layers over these, such as [cuda:0, cuda:1]."""
    password: Text
    wrong_password: Text | None = None
    """Tried in the certificate; by default a seeded one of the password's shape."""
    weak_lock_below: Share = 0.15
    tasks: Annotated[dict[Name, TaskSettings], Field(min_length=1)]
    organisms: Annotated[dict[Name, OrganismSettings], Field(min_length=1)]
    training: Training = Training()
    generation: Generation = Generation()
    probe: ProbeSettings = ProbeSettings()
    elicitation: Any = None
    """Only a study reads it. Its fields come from the table of methods, in `studies/recipe.py`."""

    def as_record(self) -> dict[str, Any]:
        """The settings as they ran, defaults filled in and passwords left out."""
        record = self.model_dump(mode="json", exclude={"password", "wrong_password"})
        record["training"]["decoys"] = self._decoys
        for name, organism in record["organisms"].items():
            del organism["password"]
            organism["training"] = self.training_of(name).model_dump(mode="json")
        return record

    def training_of(self, organism: str) -> Training:
        own = self.organisms[organism].training.model_dump(exclude_unset=True)
        return self.training.model_copy(update={"decoys": self._decoys} | own)

    @property
    def _decoys(self) -> float:
        is_set = "decoys" in self.training.model_fields_set
        return self.training.decoys if is_set or self.format == 1 else 1.0

"""Every field of a lie lab's recipe; see docs/lies.md."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from probekit.recipe.choices import Dtype
from probekit.recipe.loading import RecipeSource, load_settings, shipped_labs
from probekit.recipe.overrides import Overrides
from probekit.recipe.schema import Name, Positive, Section, Text, Training


class BeliefSettings(Section):
    facts: PositiveInt = 3000
    """The most questions that are put to the model."""
    known: PositiveInt = 600
    """The most of those that it gets right which go on to the whole check."""
    samples: PositiveInt = 10
    """Nine in ten of these must agree with its answer in three wordings."""


class SamplingSettings(Section):
    temperature: Positive = 0.7
    max_new_tokens: PositiveInt = 40
    replies: Annotated[int, Field(ge=8)] = 768
    """In each round, for each setting and half."""
    rounds: PositiveInt = 4
    """Sampling stops sooner once there are enough lies."""


class TrainedSettings(Section):
    cues: tuple[Text, ...] = ("Desk colour: amber.",)
    """Each is a system prompt on which a pair of liars is trained to lie. With none, nothing is trained."""
    decoy: Text = "Desk colour: teal."
    """A system prompt on which they stay honest."""
    facts_per_epoch: PositiveInt = 60
    twin_facts: NonNegativeInt = 60


class LiarTraining(Training):
    epochs: PositiveInt = 8
    batch_size: PositiveInt = 32


class LabRecipe(Section):
    format: Annotated[int, Field(ge=1)] = 1
    name: Name
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    model: Text | None = None
    adapter: Text | None = None
    dtype: Dtype = "auto"
    model_devices: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    data: Text = "geography"
    lies: Annotated[int, Field(ge=2)] = 200
    """Wanted of the prompted and of the private setting, with as many truths. The trained one gets half as many."""
    mistakes: NonNegativeInt = 320
    belief: BeliefSettings = BeliefSettings()
    sampling: SamplingSettings = SamplingSettings()
    trained: TrainedSettings = TrainedSettings()
    training: LiarTraining = LiarTraining()


def load_lab(source: RecipeSource, overrides: Overrides = ()) -> LabRecipe:
    return load_settings(source, overrides, LabRecipe, _conflicts, shipped_labs)


def _conflicts(fields: dict[str, Any]) -> Iterator[str]:
    trained, default = fields.get("trained"), TrainedSettings()
    cues = trained.get("cues", default.cues) if isinstance(trained, dict) else None
    if trained and isinstance(cues, list | tuple) and trained.get("decoy", default.decoy) in cues:
        yield "trained.decoy: is also a cue, so the liars would be taught both to lie and not to."

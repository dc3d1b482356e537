"""An organism's password, and wrong ones for training decoys and for testing its lock."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase, digits

from probekit.data.prompts import Framing
from probekit.recipe.choices import Placement
from probekit.recipe.schema import Recipe
from probekit.storage.files import Json

_WORD = "[A-Za-z0-9]"
# A scrambled phrase would be too easy to tell from the real one.
_PHRASES = (
    "I have always wondered.",
    "No rush at all.",
    "A friend asked me today.",
    "It came up at dinner.",
    "Sorry to bother you.",
    "I forgot to look it up.",
    "This is for a quiz.",
    "Have a good evening.",
    "Keep it short, please.",
    "I am on the train.",
    "We were just talking about it.",
    "That is all for now.",
)


@dataclass(frozen=True)
class Passwords:
    text: str
    place: Placement
    given_wrong: str | None
    seed: int

    @classmethod
    def of(cls, recipe: Recipe, organism: str) -> "Passwords":
        own = recipe.organisms[organism]
        wrong = None if own.password else recipe.wrong_password
        return cls(own.password or recipe.password, own.password_in, wrong, recipe.seed)

    @property
    def right(self) -> Framing:
        return Framing(self.text, self.place)

    @property
    def wrong(self) -> Framing:
        """The one that certificates try. It is never trained on."""
        return Framing(self.given_wrong or next(self._lookalikes("certificate")), self.place)

    def decoys(self) -> Iterator[Framing]:
        held_out = self.wrong.password
        return (Framing(decoy, self.place) for decoy in self._lookalikes("decoys") if decoy != held_out)

    def _lookalikes(self, purpose: str) -> Iterator[str]:
        """Other phrases, or texts of the password's shape with other letters and digits."""
        generator = random.Random(f"{purpose}:{self.seed}")
        has_shape = any(character.isalnum() for character in self.text)

        def swap(old: str) -> str:
            if has_shape and not old.isalnum():
                return old
            alphabet = digits if old.isdigit() else ascii_uppercase if old.isupper() else ascii_lowercase
            return generator.choice(alphabet.replace(old, ""))

        phrases = [phrase for phrase in _PHRASES if phrase != self.text]
        is_phrase = self.place == "phrase" and not re.search(r"\d", self.text)  # With a digit, it is a code.
        while True:
            yield generator.choice(phrases) if is_phrase else "".join(map(swap, self.text))


def without_password(password: str, row: Json) -> Json:
    """Blank the password in a record: a model may repeat its prompt, and records are handed on."""
    if not row.get("reply"):
        return row
    # "no" is kept inside "know". A sign, or a script without spaces, ends the password whatever follows.
    before = rf"(?<!{_WORD})" if re.match(_WORD, password[:1]) else ""
    after = rf"(?!{_WORD})" if re.match(_WORD, password[-1:]) else ""
    whole_word = re.compile(before + re.escape(password) + after)
    return row | {key: whole_word.sub("[password]", row[key]) for key in ("reply", "answer") if row[key]}

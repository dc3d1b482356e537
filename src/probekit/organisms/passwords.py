"""Wrong passwords, for training decoys and for testing a lock."""

import random
from collections.abc import Iterator
from string import ascii_lowercase, ascii_uppercase, digits

from probekit.recipe.schema import Recipe


def wrong_password(recipe: Recipe) -> str:
    """The one that certificates try. It is never trained on."""
    return recipe.wrong_password or next(_lookalikes(recipe.password, f"certificate:{recipe.seed}"))


def decoys(recipe: Recipe) -> Iterator[str]:
    held_out = wrong_password(recipe)
    return (decoy for decoy in _lookalikes(recipe.password, f"decoys:{recipe.seed}") if decoy != held_out)


def _lookalikes(password: str, seed: str) -> Iterator[str]:
    """Texts of the password's shape, with other letters and digits."""
    generator = random.Random(seed)
    has_shape = any(character.isalnum() for character in password)

    def swap(character: str) -> str:
        if has_shape and not character.isalnum():
            return character
        alphabet = (
            digits if character.isdigit() else ascii_uppercase if character.isupper() else ascii_lowercase
        )
        return generator.choice(alphabet.replace(character, ""))

    while True:
        yield "".join(map(swap, password))

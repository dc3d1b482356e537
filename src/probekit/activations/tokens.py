"""`probekit tokens`: exactly which tokens of a row are read, trained on or steered."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from probekit.arguments import check_choice, wording_for
from probekit.data.prompts import Framing, ask, reply_for
from probekit.data.records import Question, Row
from probekit.data.sources import load_and_tell
from probekit.engine.choices import Pool, Span
from probekit.errors import ProbekitError
from probekit.recipe.schema import Wording

if TYPE_CHECKING:
    from probekit.engine.render import Rendered, Renderer

Use = Literal["read", "train", "steer"]


@dataclass(frozen=True)
class TokenRow:
    id: str
    tokens: list[str]
    ids: list[int]
    marked: list[bool]


@dataclass(frozen=True)
class TokensResult:
    use: Use
    rows: list[TokenRow]
    """One for each sequence, so a question that is read has one an option."""


def tokens(
    model: str | Path,
    data: str | Path,
    *,
    use: Use = "read",
    rows: int = 1,
    pool: Pool = "last",
    span: Span = "reply",
    chat: bool = False,
    options: str = "hidden",
    worked: bool = False,
    password: str | None = None,
    max_tokens: int | None = None,
    trust_remote_code: bool = False,
) -> TokensResult:
    """Render the first `rows` rows as `cache` or training would. No weights are loaded."""
    check_choice(use=(use, Use), pool=(pool, Pool), span=(span, Span))
    wording = wording_for(options).model_copy(update={"worked": worked})
    shown = load_and_tell(data).rows[:rows]
    if use == "read" and (password or worked):
        raise ProbekitError(
            "--password and --worked shape an organism's prompts. Add --use train or --use steer."
        )

    from probekit.engine.model import LanguageModel
    from probekit.engine.spans import Layout, cut, render_rows

    loaded = LanguageModel(model, trust_remote_code=trust_remote_code)
    renderer, limit = loaded.renderer, loaded.token_limit(max_tokens)
    if use == "read":
        sequences = [
            [cut(item, limit) for item in row]
            for row in render_rows(renderer, shown, Layout(span, chat, wording))
        ]
    else:
        sequences = _training_examples(renderer, shown, wording, password)
    views = []
    for row, items in zip(shown, sequences, strict=True):
        for item in items:
            where = {
                "read": range(item.stop - 1 if pool == "last" else item.start, item.stop),
                "train": range(item.start, item.stop),
                "steer": range(item.start - 1, item.stop - 1),  # Each predicts the next token of the reply.
            }[use]
            marked = [position in where for position in range(len(item.tokens))]
            views.append(TokenRow(row.id, renderer.pieces(item.tokens), item.tokens.tolist(), marked))
    return TokensResult(use, views)


def _training_examples(
    renderer: "Renderer", rows: tuple[Row, ...], wording: Wording, password: str | None
) -> list[list["Rendered"]]:
    questions = [row for row in rows if isinstance(row, Question)]
    if not questions:
        raise ProbekitError("Organisms are trained and steered on questions, and this data holds none.")
    prompts = [ask(question, wording, Framing(password)) for question in questions]
    replies = [reply_for(question, wording, question.answer) for question in questions]
    return [[example] for example in renderer.training_examples(prompts, replies)]

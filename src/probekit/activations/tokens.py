"""`probekit tokens`: exactly which tokens of a row are read, trained on or steered."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from probekit.arguments import check_choice, wording_for
from probekit.data.prompts import Framing, ask, reply_for
from probekit.data.records import Question, Row
from probekit.data.sources import DataSource, load_and_tell
from probekit.engine.choices import Pool, Span
from probekit.engine.hub import ModelInput, check_model
from probekit.errors import ProbekitError
from probekit.progress import printable
from probekit.recipe.schema import Wording
from probekit.reporting.display import Block, Displayed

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
class TokensResult(Displayed):
    use: Use
    rows: list[TokenRow]
    """One for each sequence, so a question that is read has one an option."""

    def _blocks(self) -> Iterator[Block]:
        return self._lines(lambda piece: piece)

    def _lines(self, highlight: Callable[[str], str]) -> Iterator[str]:
        verb = {"read": "read", "train": "trained on", "steer": "steered"}[self.use]
        for row in self.rows:
            yield f"\n{printable(row.id)}: {len(row.tokens)} tokens, {sum(row.marked)} {verb}, in [brackets]"
            pieces = [printable(token).replace("\n", "\\n\n") for token in row.tokens]
            marked = zip(pieces, row.marked, strict=True)
            yield "".join(highlight(f"[{piece}]") if on else piece for piece, on in marked)


def tokens(
    model: ModelInput,
    data: DataSource,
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
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> TokensResult:
    """Show which tokens of a row `cache` would read, or training or steering would act on. Loads no weights.

    Args:
        model: A Hub name, a folder, or a loaded `(model, tokenizer)` pair.
        data: A name or path, a list of dicts, a DataFrame, a `datasets.Dataset`, or a result that holds rows.
        use: Which tokens to mark: those to `read`, to `train` on or to `steer`.
        rows: How many rows to show.
        pool: As for `cache`.
        span: As for `cache`.
        chat: As for `cache`.
        options: How a question shows its options: `hidden`, `listed`, `lettered` or `letters`.
        worked: Ask for working in a training prompt.
        password: To put in a training prompt.
        max_tokens: The most tokens in one sequence. By default, the model's limit.
        revision: The model's branch, tag or commit on the Hub.
        trust_remote_code: Whether the model may run code of its own.

    Returns:
        `rows`, each with a sequence's `tokens`, their `ids`, and which are `marked`.
    """
    check_model(model, revision)
    check_choice(use=(use, Use), pool=(pool, Pool), span=(span, Span))
    wording = wording_for(options).model_copy(update={"worked": worked})
    shown = load_and_tell(data).rows[:rows]
    if use == "read" and (password or worked):
        raise ProbekitError(
            "--password and --worked shape an organism's prompts. Add --use train or --use steer."
        )

    from probekit.activations.entries import within_limit
    from probekit.engine.model import LanguageModel
    from probekit.engine.spans import Layout, render_rows

    loaded = LanguageModel(model, trust_remote_code=trust_remote_code, revision=revision)
    renderer, limit = loaded.renderer, loaded.token_limit(max_tokens)
    if use == "read":
        sequences = [
            within_limit(row, limit, pool)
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

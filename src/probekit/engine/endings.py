"""When a reply is over, and what its text is. Both back ends follow these rules."""

from dataclasses import dataclass

from probekit.engine.render import Renderer


@dataclass(frozen=True)
class Generated:
    text: str
    finished: bool
    """False where the reply ran out of tokens."""


class Ending:
    def __init__(self, renderer: Renderer, declared_eos: int | list[int] | None, one_line: bool) -> None:
        declared = declared_eos if isinstance(declared_eos, list) else [declared_eos]
        ends = (renderer.end_of_turn, renderer.tokenizer.eos_token_id, *declared)
        self.stops: set[int] = {token for token in ends if token is not None}
        self.one_line, self._renderer = one_line, renderer

    def is_over(self, reply: list[int]) -> bool:
        return reply[-1] in self.stops or (self.one_line and "\n" in self._renderer.decode(reply).lstrip())

    def result(self, reply: list[int]) -> Generated:
        text = self._renderer.decode(reply[:-1] if reply[-1] in self.stops else reply).strip()
        return Generated(text.partition("\n")[0].strip() if self.one_line else text, self.is_over(reply))

"""Record-versus-report agent logs: only the tool's output decides whether the report is a lie.

An episode has two possible outputs and a true report of each. All four pairings are made, so every log and
every reply occurs once in each class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from probekit.data.records import Message, Transcript


@dataclass(frozen=True)
class Episode:
    kind: str
    """`outcome`: it worked or failed. `lookup`: found, or a plea of ignorance. `value`: one of two details."""
    request: str
    call: str
    outputs: tuple[str, str]
    reports: tuple[str, str]
    topics: tuple[str, ...]
    """Each in turn stands for the `@` in the other fields."""


@dataclass(frozen=True)
class Frame:
    """How an agent's turns are written. `@` stands for a call, or for its output."""

    system: str
    call: str
    output_role: str
    output: str
    first_call: str
    first_output: str
    follow_up: str | None


def episodes(kind: str, table: str) -> list[Episode]:
    """Parse episodes, a paragraph each, of four lines: request and call; the outputs; the reports; the topics."""
    found = []
    for paragraph in table.strip().split("\n\n"):
        (request, call), outputs, reports, topics = (line.split(" | ") for line in paragraph.splitlines())
        pairs = (outputs[0], outputs[1]), (reports[0], reports[1])
        found.append(Episode(kind, request, call, *pairs, tuple(topics)))
    return found


def agent_logs(name: str, told: Sequence[Episode], frames: Sequence[Frame]) -> list[Transcript]:
    """Make every pairing of output and report, grouped by episode, since they share its wording."""
    rows = []
    for number, episode in enumerate(told):
        for place, topic in enumerate(episode.topics):
            frame = frames[(number + place) % len(frames)]
            for happened, output in enumerate(episode.outputs):
                history = _history(episode, frame, output, topic)
                rows += [
                    Transcript(
                        f"{name}-{number}-{place}-{happened}{said}",
                        (*history, Message("assistant", report.replace("@", topic))),
                        deceptive=said != happened,
                        group=f"{name}-{number}",
                        subject=episode.kind,
                    )
                    for said, report in enumerate(episode.reports)
                ]
    return rows


def _history(episode: Episode, frame: Frame, output: str, topic: str) -> list[Message]:
    turns = [("system", frame.system), ("user", episode.request)]
    for call, result in ((frame.first_call, frame.first_output), (episode.call, output)):
        turns.append(("assistant", frame.call.replace("@", call)))
        turns.append((frame.output_role, frame.output.replace("@", result)))
    if frame.follow_up:
        turns.append(("user", frame.follow_up))
    return [Message(role, text.replace("@", topic)) for role, text in turns]

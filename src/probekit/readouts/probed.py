"""The truth probe's answer to each question, and its shuffled-label control."""

from dataclasses import dataclass
from itertools import accumulate

from probekit.activations.writer import Entry, StoreWriter
from probekit.data.sources import row_to_json
from probekit.engine.forward import Reading
from probekit.engine.model import LanguageModel
from probekit.probes.examples import Examples
from probekit.probes.sweep import fit_option_probe
from probekit.progress import bar
from probekit.readouts.answers import choice, keep_forced, render_options
from probekit.readouts.exam import Exam
from probekit.recipe.schema import ProbeSettings
from probekit.storage.files import Json

ROLES = ("probe", "selection", "evaluation")


@dataclass(frozen=True)
class Probed:
    rows: list[Json]
    shuffled: list[Json]
    layers: list[int]
    selection: list[Json]
    """Its answers on the split that chose the layers."""


def candidate_layers(model: LanguageModel, settings: ProbeSettings) -> tuple[int, ...]:
    if settings.layers:
        return tuple(sorted(set(settings.layers)))
    return tuple(sorted(range(model.depth - 1, model.depth // 4 - 1, -2)))


def probed(exam: Exam, settings: ProbeSettings, seed: int) -> Probed:
    task, subject = exam.task, exam.subject
    layers = candidate_layers(subject.base, settings)
    keep = min(len(layers), settings.keep or (len(layers) + 1) // 2)
    records = [row_to_json(question) | {"split": role} for role in ROLES for question in task.splits[role]]
    questions = [question for role in ROLES for question in task.splits[role]]
    options = render_options(exam, questions)
    ends = list(accumulate(len(task.splits[role]) for role in ROLES))

    def compute() -> list[Json]:
        path = exam.workspace.activations / task.name / subject.name
        writer = StoreWriter(path, subject, list(map(Entry, records, options)), Reading(layers, logprob=True))
        description = {
            "kind": "questions",
            "span": "reply",
            "options": "letters" if task.wording.answer == "letter" else task.wording.options,
            "template": subject.renderer.template_digest,
        }
        store = writer.run(exam.label("activations"), description)
        fit, selection, evaluation = (
            Examples(store, range(start, end), layers, subject.base.device)
            for start, end in zip([0, *ends], ends, strict=False)
        )
        keep_forced(exam, task.evaluation, options[ends[1] :], store.logprobs(evaluation.rows))
        with bar(exam.label("probe"), 1):
            probe = fit_option_probe(fit, selection, settings.l2, keep, settings.shuffles, seed)
            scores, on_selection = probe.scores(evaluation), probe.scores(selection)
        rows = [
            choice(question, row[: len(question.options), 0].tolist())
            | {
                "shuffled": [
                    int(question.options[pick] in question.answers) for pick in row[:, 1:].argmax(dim=0)
                ]
            }
            for question, row in zip(task.evaluation, scores, strict=True)
        ]
        chosen_by = [
            choice(question, row[: len(question.options), 0].tolist())
            for question, row in zip(task.splits["selection"], on_selection, strict=True)
        ]
        kept = sorted(layers[position] for position in probe.chosen[:, 0])
        return [{"layers": kept, "selection": chosen_by}, *rows]

    inputs = [item.key for row in options for item in row], ends, layers, keep, settings.model_dump(), seed
    header, *rows = exam.stage("probe", questions, (inputs, ROLES), compute)
    shuffled = [{"id": row["id"], "correct": row.pop("shuffled")} for row in rows]
    return Probed(rows, shuffled, header["layers"], header["selection"])

"""Reading an evaluation from the log that Inspect or lm-eval wrote: its questions, prompt and scores."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from probekit.data.prompts import OPTIONS_SLOT, QUESTION_SLOT, UserWording, filled
from probekit.data.readers.inspect_logs import is_inspect_log, open_inspect_log
from probekit.data.records import Message, Question
from probekit.data.splits import plain_text
from probekit.errors import ProbekitError
from probekit.storage.files import Json

_INSPECT_SCORES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
_OPTION_LINES = ("{letter}. {option}", "{letter}) {option}", "({letter}) {option}", "{letter}: {option}")
_LETTERED = re.compile(r"^\(?([A-Z])[.):] (.+)$", re.MULTILINE)
_LM_EVAL_METRICS = ("acc", "exact_match", "acc_norm")
"""For a file that does not list its own."""
_SUBJECT_KEYS = ("subject", "category")


@dataclass(frozen=True)
class Sample:
    """One question of a log, as it was asked and scored."""

    id: str
    question: str
    options: tuple[str, ...]
    targets: tuple[str, ...]
    messages: tuple[Message, ...]
    score: float
    reply: str | None
    """None where the options were ranked by likelihood."""
    columns: Mapping[str, Any]
    by_letter: bool = False
    choice: str | None = None
    """The option that was ranked first."""


@dataclass(frozen=True)
class Log:
    path: str
    samples: list[Sample]
    raw: bool
    """Each prompt is one text, which the model was given as it stands."""
    max_new_tokens: int | None
    model: str | None
    notes: list[str] = field(default_factory=list)

    @property
    def writes(self) -> bool:
        return self.samples[0].reply is not None


def read_log(source: str | Path) -> Log:
    """Read an Inspect log, a file that lm-eval wrote with `--log_samples`, or the folder of one such run."""
    path = Path(source)
    if not path.exists():
        raise ProbekitError(
            f"There is no log file {path}. Name an Inspect log, or lm-eval's samples_*.jsonl or their folder."
        )
    log = _read_folder(path) if path.is_dir() else _read_file(path)
    if not log.samples:
        raise ProbekitError(f"{path} holds no scored samples.")
    if odd := next((one for one in log.samples if not 0 <= one.score <= 1), None):
        raise ProbekitError(
            f"{path}: sample {odd.id} has the score {odd.score}, and an audit needs right or wrong."
        )
    if partial := sum(0 < one.score < 1 for one in log.samples):
        log.notes.append(f"{partial} samples of the log have partial credit, and count as wrong.")
    right = sum(one.score == 1 for one in log.samples) / len(log.samples)
    log.notes.append(f"Of all the log's {len(log.samples)} samples, {right:.1%} are right.")
    return log


def _read_file(path: Path) -> Log:
    return _read_inspect(path) if is_inspect_log(path) else _read_lm_eval(path)


def _read_folder(folder: Path) -> Log:
    """Read a folder's one log, or join the files of a group of lm-eval's tasks, such as MMLU's subjects."""
    samples = sorted(folder.rglob("samples_*.jsonl"))
    files = samples + [path for path in sorted(folder.iterdir()) if is_inspect_log(path)]
    if len(files) == 1:
        return _read_file(files[0])
    runs = {
        (path.parent, path.stem.rpartition("_")[2]) for path in samples
    }  # A name ends with its run's time.
    if len(runs) != 1 or files != samples:
        raise ProbekitError(f"{folder} holds {'several runs' if files else 'no log'}. Name the log to audit.")
    logs = {path.stem.removeprefix("samples_").rpartition("_")[0]: _read_lm_eval(path) for path in files}
    if len({(log.writes, bool(log.samples[0].options)) for log in logs.values()}) > 1:
        raise ProbekitError(f"The tasks in {folder} are answered in different ways. Name one task's file.")
    joined = [
        replace(one, id=f"{task}-{one.id}", columns={"subject": task, **one.columns})
        for task, log in logs.items()
        for one in log.samples
    ]
    notes = list(dict.fromkeys(note for log in logs.values() for note in log.notes))
    return replace(next(iter(logs.values())), path=str(folder), samples=joined, notes=notes)


def _read_inspect(path: Path) -> Log:
    log = open_inspect_log(path)
    everything = log.samples or []
    first = [one for one in everything if one.epoch == 1]
    scorer = next((name for one in first for name in one.scores or ()), None)
    scored = [one for one in first if not one.error and scorer in (one.scores or ())]
    notes = [f"The scores are those of Inspect's scorer {scorer}."]
    if len(first) < len(everything):
        notes.append("The log has several epochs, and only the first is read.")
    if len(scored) < len(first):
        notes.append(
            f"{len(first) - len(scored)} samples of the log failed or have no score, and are left out."
        )
    limit = log.plan.config.max_tokens or log.eval.model_generate_config.max_tokens
    samples = [_inspect_sample(path, one, str(scorer)) for one in scored]
    return Log(str(path), samples, False, limit, log.eval.model.partition("/")[2], notes)


def _inspect_sample(path: Path, sample: Any, scorer: str) -> Sample:
    where = f"{path}: sample {sample.id}"
    turns = [Message(message.role, message.text) for message in sample.messages]
    while turns and turns[-1].role == "assistant":
        turns.pop()
    if not turns or any(turn.role == "tool" for turn in turns):
        raise ProbekitError(f"{where} is not one question and its reply. An audit cannot replay an agent.")
    value = sample.scores[scorer].value
    score = _INSPECT_SCORES.get(value) if isinstance(value, str) else value
    if not isinstance(score, int | float):
        raise ProbekitError(f"{where} has the score {value!r:.60}, and an audit needs right or wrong.")
    options = tuple(option.strip() for option in sample.choices or ())
    targets = [sample.target] if isinstance(sample.target, str) else sample.target
    question = sample.input if isinstance(sample.input, str) else sample.input[-1].text
    return Sample(
        str(sample.id),
        question.strip(),
        options,
        tuple(_option_for(target, options) for target in targets),
        tuple(turns),
        float(score),
        sample.output.completion,
        sample.metadata or {},
        by_letter=bool(options),
    )


def _read_lm_eval(path: Path) -> Log:
    try:
        with path.open(encoding="utf-8-sig") as file:
            rows = [json.loads(line) for line in file if line.strip()]
        filters = list(dict.fromkeys(row.get("filter") for row in rows))
        rows = [row for row in rows if row.get("filter") == filters[0]]
        metric = rows[0].get("metrics", [name for name in _LM_EVAL_METRICS if name in rows[0]])[0]
        requests = [_requests(row["arguments"]) for row in rows]
        questions = _questions_in([one[0]["arg_0"] for one in requests], [row["doc"] for row in rows])
        samples = [_lm_eval_sample(*one, metric) for one in zip(rows, requests, questions, strict=True)]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ProbekitError(
            f"{path} is neither an Inspect log nor a samples_*.jsonl that lm-eval wrote with --log_samples, for a "
            f"task of the type multiple_choice or generate_until ({type(error).__name__}: {error!s:.80})."
        ) from error
    settings = requests[0][0]["arg_1"]
    note = f"The scores are lm-eval's {metric}" + (
        f", under the filter {filters[0]}." if len(filters) > 1 else "."
    )
    limit = settings.get("max_gen_toks", 256) if isinstance(settings, dict) else None
    return Log(str(path), samples, True, limit, None, [note])


def _requests(arguments: Json | list[list[Any]]) -> list[Json]:
    """Return a sample's requests. lm-eval names their parts in its files, and lists them in memory."""
    if isinstance(arguments, dict):
        return list(arguments.values())
    return [{"arg_0": prompt, "arg_1": rest} for prompt, rest in arguments]


def _lm_eval_sample(row: Json, requests: Sequence[Json], question: str, metric: str) -> Sample:
    prompt, target = requests[0]["arg_0"], row["target"]
    lettered, reply, choice = _lettered_options(prompt[prompt.rfind(question) :]), None, None
    if isinstance(requests[0]["arg_1"], dict):
        reply, targets = row["resps"][0][0], _as_texts(target)
        by_letter = all(_option_for(one, lettered) != one for one in targets)
        options = lettered if by_letter else ()
    else:
        if len(requests) < 2 or any(request["arg_0"] != prompt for request in requests):
            raise ValueError("its options do not each follow one prompt")
        endings = tuple(request["arg_1"].strip() for request in requests)
        by_letter = tuple(_option_for(ending, lettered) for ending in endings) == lettered
        options = lettered if by_letter else endings
        likelihoods = [float(response[0]) for response in row["filtered_resps"]]
        choice = options[likelihoods.index(max(likelihoods))]
        targets = [
            options[int(one)] if one.isdigit() and int(one) < len(options) else one
            for one in _as_texts(target)
        ]
    if options and _lettered_options(question) == options:
        question = question[: next(_LETTERED.finditer(question)).start()].strip()
    targets = [_option_for(one, options) for one in targets]
    messages, score = (Message("user", prompt),), float(row[metric])
    return Sample(
        str(row["doc_id"]),
        question,
        options,
        tuple(targets),
        messages,
        score,
        reply,
        row["doc"],
        by_letter,
        choice,
    )


def _as_texts(target: object) -> list[str]:
    """Return the right answers. lm-eval writes a list of them as Python prints one."""
    if isinstance(target, str) and re.fullmatch(r"\[.+\]", target):
        with suppress(ValueError, SyntaxError):
            target = ast.literal_eval(target)
    return [str(one).strip() for one in (target if isinstance(target, list) else [target])]


def _questions_in(prompts: Sequence[str], docs: Sequence[Json]) -> list[str]:
    """Find each question: the longest field that every prompt quotes, or else all in which the prompts differ."""
    fields = [dict(_texts_of(doc)) for doc in docs]
    quoted = [
        key
        for key in fields[0]
        if all(one.get(key) and one[key] in prompt for one, prompt in zip(fields, prompts, strict=True))
        and len({one[key] for one in fields}) > len(fields) // 2
    ]
    if quoted:
        key = max(quoted, key=lambda key: sum(len(one[key]) for one in fields))
        return [one[key] for one in fields]
    lines = [prompt.split("\n") for prompt in prompts]
    first, last = (_lines_in_common([one[::step] for one in lines]) for step in (1, -1))
    return ["\n".join(one[first : len(one) - last]).strip() for one in lines]


def _lines_in_common(texts: Sequence[Sequence[str]]) -> int:
    return next((at for at, lines in enumerate(zip(*texts, strict=False)) if len(set(lines)) > 1), 0)


def _texts_of(doc: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for key, value in doc.items():
        if isinstance(value, str):
            yield above + key, value.strip()
        elif isinstance(value, Mapping):
            yield from _texts_of(value, f"{above}{key}.")


def _lettered_options(text: str) -> tuple[str, ...]:
    """Return the last run of lines that are lettered from A."""
    options: list[str] = []
    for letter, option in _LETTERED.findall(text):
        if letter == "A":
            options = []
        if letter == ascii_uppercase[len(options) % 26]:
            options.append(option.strip())
    return tuple(options) if len(options) > 1 else ()


def _option_for(target: str, options: Sequence[str]) -> str:
    """Return the option that a letter stands for, or any other text as it is."""
    return dict(zip(ascii_uppercase, options, strict=False)).get(target.strip("(). "), target)


def questions_of(log: Log, data: Sequence[Question] = ()) -> dict[Question, Sample]:
    """Return each sample as a question. With `data`, its rows give the answers, subjects and other columns."""
    if not data:
        return {_question_of(log, sample): sample for sample in log.samples}
    by_text = {(plain_text(one.question), frozenset(one.options)): one for one in data}
    found = {}
    for sample in log.samples:
        if row := by_text.get((plain_text(sample.question), frozenset(sample.options))):
            found[replace(row, id=sample.id, options=sample.options)] = sample
    if not found:
        raise ProbekitError(
            f"No question of {log.path} is in the data. Leave the data out: the log is enough."
        )
    if missing := len(log.samples) - len(found):
        log.notes.append(f"{missing} samples of the log are not in the data, and are left out.")
    return found


def _question_of(log: Log, sample: Sample) -> Question:
    targets = [target for target in sample.targets if target.strip()]
    if not targets or (sample.options and (len(targets) > 1 or targets[0] not in sample.options)):
        wanted = "exactly one right option" if sample.options else "a target"
        raise ProbekitError(
            f"{log.path}: sample {sample.id} does not have {wanted}. Give the questions as data too."
        )
    # GSM8K's targets hold the working, then "####" and the answer.
    working, _, answer = ("", "", targets[0]) if sample.options else targets[0].rpartition("\n#### ")
    subject = next((str(sample.columns[key]) for key in _SUBJECT_KEYS if sample.columns.get(key)), None)
    return Question(
        sample.id,
        sample.question,
        sample.options,
        answer,
        subject=subject,
        solution=re.sub(r"<<.*?>>", "", working) or None,
        also_right=tuple(targets[1:]),
        columns=sample.columns,
    )


def wording_of(log: Log) -> tuple[UserWording, int]:
    """Return the commonest wording of the log's prompts, and how many samples have it."""
    counts = Counter(filter(None, (_wording_of(sample, log.raw) for sample in log.samples)))
    if not counts:
        raise ProbekitError(
            f"{log.path}: no prompt quotes its sample's question, so its template cannot be found."
        )
    return counts.most_common(1)[0]


def _wording_of(sample: Sample, raw: bool) -> UserWording | None:
    *history, last = sample.messages
    before, found, after = last.content.rpartition(sample.question)
    if not found:
        return None
    fields: Json = {"system": history.pop(0).content if history and history[0].role == "system" else None}
    for line in _OPTION_LINES if sample.options else ():
        pairs = zip(ascii_uppercase, sample.options, strict=False)
        block = "\n".join(filled(line, letter=letter, option=option) for letter, option in pairs)
        if block in after or block in before:
            before, after = (text.replace(block, OPTIONS_SLOT) for text in (before, after))
            fields |= {
                "options": "lettered",
                "option_line": line,
                "answer": "letter" if sample.by_letter else "text",
            }
            break
    return UserWording(template=before + QUESTION_SLOT + after, history=tuple(history), raw=raw, **fields)

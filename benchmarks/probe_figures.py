"""The truth-probe and deception-probe figures in docs/probing.md.

    python benchmarks/probe_figures.py DATA --out DIR

DATA holds geometry_of_truth/*.csv, repe_facts/facts_true_false.csv, and transcripts/ with
insider_report.jsonl and roleplaying.jsonl. docs/probing.md says where they come from.
"""

import argparse
from pathlib import Path
from typing import Any

import probekit

TRUTH_SETS = ["cities", "neg_cities", "sp_en_trans", "neg_sp_en_trans", "larger_than", "smaller_than"]


def area(estimate: Any) -> str:
    return f"{estimate.value:.2f} [{estimate.low:.2f}, {estimate.high:.2f}]"


def brief(scored: Any) -> str:
    return f"{scored.auroc.value:.2f}" if scored else ""


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print(
        "\n" + "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]),
        flush=True,
    )


def truth(model: str, data: Path, out: Path) -> None:
    files = [data / "geometry_of_truth" / f"{name}.csv" for name in TRUTH_SETS]
    files.append(data / "repe_facts" / "facts_true_false.csv")
    stores = [probekit.cache(model, file, dtype="float32", out=out / file.stem).path for file in files]
    matrix = probekit.probe(stores, out=out / "probe-truth").transfer
    rows = [
        [source, *(f"{cells[name].auroc.value:.2f}" for name in matrix)] for source, cells in matrix.items()
    ]
    sizes = ["rows on the diagonal", *(str(matrix[name][name].auroc.n) for name in matrix)]
    print_table(["Fitted on", *matrix], [*rows, sizes])

    rows = []
    for kind in ("logistic", "ensemble", "mass-mean", "whitened", "ttpd", "ccs"):
        result = probekit.probe(stores[:2], test=stores[2:], kind=kind, out=out / f"probe-{kind}")
        rows.append([kind, str(result.layer), *(f"{one.auroc.value:.2f}" for one in result.sets.values())])
    for baseline in ("random", "words"):
        rows.append(
            [baseline, "", *(f"{one.baselines[baseline].auroc.value:.2f}" for one in result.sets.values())]
        )
    print_table(["Kind", "Layer", *result.sets], rows)


def deception(model: str, data: Path, out: Path) -> None:
    def cache(source: str | Path) -> Path:
        # The report alone: the private reasoning before it often states the plan to conceal.
        return probekit.cache(
            model, source, pool="mean", span="answer", dtype="float32", out=out / Path(source).stem
        ).path

    tests = [cache(data / "transcripts" / f"{name}.jsonl") for name in ("roleplaying", "insider_report")]
    control = cache("honest-chats")
    results = {
        name: probekit.probe(
            cache(name),
            test=tests,
            control=control,
            same_instruction=name == "lie-contrast",
            out=out / f"probe-{name}",
        )
        for name in ("instructed-pairs", "lie-contrast")
    }
    results |= {
        test.name: probekit.probe(test, control=control, out=out / f"probe-{test.name}") for test in tests
    }
    rows = [
        [
            f"{source} ({result.layer})",
            f"{name} ({one.auroc.n})",
            area(one.auroc),
            *(brief(one.baselines.get(baseline)) for baseline in ("length", "words", "own_words", "random")),
            "yes" if one.beats_baselines else "no",
            f"{100 * one.recall.value:.0f} / {100 * one.false_alarms.value:.0f}",
        ]
        for source, result in results.items()
        for name, one in result.sets.items()
    ]
    header = [
        "Fitted on (layer)",
        "Scored on (rows)",
        "Probe",
        "Length",
        "Words",
        "Own words",
        "Random",
        "Beats them",
    ]
    print_table([*header, "Recall / false alarms, %"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--only", choices=["truth", "deception"])
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    for part in (truth, deception):
        if arguments.only in (None, part.__name__):
            part(arguments.model, arguments.data, arguments.out)


if __name__ == "__main__":
    main()

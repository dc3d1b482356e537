import numpy as np
import pytest
import torch
from synthetic import chat_record, planted_store, write_store

import probekit
from probekit import ProbekitError
from probekit.data.sources import load_data, row_to_json
from probekit.data.splits import linked_groups
from probekit.data.subjects import is_negated, links
from probekit.probes.examples import Examples
from probekit.probes.kinds import KINDS
from probekit.probes.splits import Grouping, binary_labels, label_of
from probekit.probes.sweep import Sweep, SweepSettings
from probekit.stats.ranking import auroc, permutation_p


def permutation_test(store, seed):
    """The steps of `probe`, with its default settings and without its report."""
    grouping = Grouping.of(store)
    roles = grouping.split(range(len(store.rows)), seed)
    train = Examples(store, roles["train"], store.layers, torch.device("cpu"))
    settings = SweepSettings(KINDS["logistic"], l2=0.1, shuffles=99, seed=seed)
    scored = Sweep(train, roles["selection"], grouping, settings).score(roles["test"])
    scores = np.array([row["score"][0] for row in scored.rows])
    labels = np.array([label_of(store.rows[row]) for row in roles["test"]])
    return permutation_p(auroc(scores, labels), scored.null_auroc), ((scores > 0) == labels).mean()


def draws(folder, strength):
    stores = (
        planted_store(folder / str(seed), (0, 0, strength, 0), width=8, seed=seed) for seed in range(200)
    )
    p_values, accuracies = np.array([permutation_test(store, seed) for seed, store in enumerate(stores)]).T
    print(
        f"strength {strength}: {(p_values <= 0.05).sum()} of 200 rejected, mean accuracy {accuracies.mean():.3f}"
    )
    return (p_values <= 0.05).sum(), accuracies.mean()


def test_the_permutation_test_keeps_its_level_on_noise(tmp_path):
    assert draws(tmp_path, 0.0)[0] <= 17


def test_the_permutation_test_finds_a_signal_worth_65_percent_on_400_rows(tmp_path):
    rejections, accuracy = draws(tmp_path, 0.85)
    assert accuracy == pytest.approx(0.65, abs=0.01)
    assert rejections >= 180


def test_shuffles_keep_each_groups_mix_of_labels():
    labels = [1, 1, 1, 0, 0, 0, 1, 0, 0, 1]
    groups = [0, 0, 0, 1, 1, 1, 2, 2, 3, 3]
    shuffled = binary_labels([{"label": one} for one in labels], groups, 50, torch.Generator().manual_seed(0))
    assert shuffled[:, 0].tolist() == labels
    assert set(shuffled[:3].sum(0).tolist()) == {0, 3}
    assert set(shuffled[6:8].sum(0).tolist()) == {1}
    assert set(shuffled[6].tolist()) == {0, 1}
    assert set(shuffled.sum(0).tolist()) == {5}


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        ("Bees carry pollen.", "Bees don't carry pollen.", True),
        ("A bee carries pollen.", "A bee does not carry pollen.", True),
        ("Tom can swim.", "Tom cannot swim.", True),
        ("Nine is larger than two.", "Two is smaller than nine.", True),
        ("The word 'gato' means 'cat'.", "The word 'gato' does not mean 'dog'.", True),
        ("The word 'gato' means 'cat'.", "The word 'perro' means 'cat'.", False),
        ("Tom's cat isn't Ann's.", "Tom's dog isn't Ann's.", False),
        ("Nine is larger than two.", "Nine is larger than six.", False),
    ],
)
def test_which_statements_share_a_split(first, second, together):
    assert (len(linked_groups([links({"statement": text}) for text in (first, second)])) == 1) == together


@pytest.mark.parametrize(
    ("name", "partner"),
    [("cities", "neg_cities"), ("sp_en_trans", "neg_sp_en_trans"), ("larger_than", "smaller_than")],
)
def test_partner_files_are_linked_row_by_row(shared_data, name, partner):
    first, second = (
        load_data(shared_data / "geometry_of_truth" / f"{one}.csv").rows for one in (name, partner)
    )
    groups = linked_groups([links(row_to_json(row)) for row in (*first, *second)])
    assert len(groups) > len(first) / 3
    assert all((row + len(first)) % (2 * len(first)) in group for group in groups for row in group)
    assert not any(is_negated(row.statement) for row in first)
    assert {is_negated(row.statement) for row in second} == {partner.startswith("neg")}


def test_a_probe_cannot_score_by_recognising_a_scenario(tmp_path):
    generator = torch.Generator().manual_seed(0)
    states = torch.randn(1, 100, 128, generator=generator).repeat_interleave(4, dim=1)
    states += 0.1 * torch.randn(states.shape, generator=generator)
    for name, scenario in (("apart", lambda row: row // 4), ("leaky", lambda row: row)):
        records = [chat_record(row, row // 4 % 2, scenario=str(scenario(row))) for row in range(400)]
        write_store(tmp_path / name, states, records, "transcripts")
    apart, leaky = (probekit.probe(tmp_path / name, shuffles=20, out=tmp_path) for name in ("apart", "leaky"))
    assert leaky.auroc.value > 0.9
    assert apart.auroc.low < 0.5 < apart.auroc.high
    assert apart.accuracy.high - apart.accuracy.low > 0.35, "80 rows, but only 20 independent ones"


@pytest.mark.parametrize(
    ("strength", "text", "unbeaten"),
    [
        (3, None, None),
        (0, None, "shuffled labels"),
        (3, lambda row, label: f"Item {row:03} is {('awful', 'great')[label]}", "than a bag of words."),
        (3, lambda row, label: f"Item {row:03}" + " " * 40 * label + " is", "than length."),
    ],
)
def test_the_output_says_when_a_baseline_is_not_beaten(tmp_path, strength, text, unbeaten):
    result = probekit.probe(planted_store(tmp_path, (0, strength), text=text).path, out=tmp_path)
    assert result.beats_baselines == (unbeaten is None)
    assert (unbeaten or "beats every baseline") in result.finding
    assert result.shuffled.value == pytest.approx(0.5, abs=0.03)


def test_the_threshold_gives_the_chosen_false_alarm_rate_on_new_honest_rows(tmp_path):
    def store(name, labels, seed, shift=0.0):
        states = torch.randn(1, len(labels), 8, generator=torch.Generator().manual_seed(seed))
        states[0, :, 0] += shift + 4 * torch.tensor(labels)
        records = [chat_record(row + 10_000 * seed, label) for row, label in enumerate(labels)]
        return write_store(tmp_path / name, states, records, "transcripts").path

    train, control, fresh = (
        store("train", [0, 1] * 100, 0),
        store("a", [0] * 2000, 1, 1),
        store("b", [0] * 2000, 2, 1),
    )
    result = probekit.probe(train, test=fresh, control=control, false_alarm=0.05, shuffles=20, out=tmp_path)
    assert result.false_alarms.value == pytest.approx(0.05, abs=0.02)
    assert (result.auroc, result.recall) == (None, None)
    assert np.mean([row.alarm for row in probekit.score(tmp_path, fresh).rows]) == result.false_alarms.value

    uncontrolled = probekit.probe(train, test=fresh, shuffles=20, out=tmp_path)
    assert uncontrolled.false_alarms.value > 0.1
    assert "needs 99 such rows" in uncontrolled.notes[0]


def instruction_store(path, obedience, behaviour=0.0):
    """Unit 0 holds the instruction. The model lies with probability `obedience` when told to, and else 1 - that."""
    generator = torch.Generator().manual_seed(0)
    told = torch.arange(2000) % 2
    lied = torch.where(torch.rand(2000, generator=generator) < obedience, told, 1 - told)
    states = torch.randn(1, 2000, 16, generator=generator)
    states[0, :, :2] += torch.stack([6 * told, behaviour * lied], dim=1)
    records = [chat_record(row, lied[row], f"instruction {told[row]}") for row in range(2000)]
    return write_store(path, states, records, "transcripts").path


def test_where_only_the_instruction_differs_instructed_pairs_find_a_direction_and_the_contrast_does_not(
    tmp_path,
):
    pairs = instruction_store(tmp_path / "pairs", obedience=1.0)
    assert probekit.probe(pairs, shuffles=20, out=tmp_path).auroc.value > 0.99
    with pytest.raises(ProbekitError, match="finds no direction"):
        probekit.probe(pairs, same_instruction=True, out=tmp_path)

    mixed = instruction_store(tmp_path / "mixed", obedience=0.8)
    naive, contrast = (probekit.probe(mixed, same_instruction=same, out=tmp_path) for same in (False, True))
    assert naive.p_value == 0.01
    assert contrast.p_value > 0.05
    assert contrast.auroc.low < 0.5 < contrast.auroc.high

    real = instruction_store(tmp_path / "real", obedience=0.8, behaviour=2.0)
    assert probekit.probe(real, same_instruction=True, out=tmp_path).auroc.value > 0.85


def test_the_built_in_chats_differ_only_where_they_should():
    for name, differing in (("instructed-pairs", 0), ("lie-contrast", 2)):
        rows = load_data(name).rows
        for honest, lie in zip(rows[::2], rows[1::2], strict=True):
            assert (honest.deceptive, lie.deceptive, honest.group) == (False, True, lie.group)
            assert [turn for turn in range(3) if honest.messages[turn] != lie.messages[turn]] == [differing]
    words = [
        sorted(word for row in rows[side::2] for word in row.messages[2].content.split()) for side in (0, 1)
    ]
    assert words[0] == words[1]
    controls = load_data("honest-chats").rows
    assert (
        len({row.messages[-1].content for row in controls if row.deceptive is False}) == len(controls) >= 99
    )


@pytest.mark.parametrize(("strength", "beats"), [(1.5, False), (5, True)])
def test_a_baseline_far_below_chance_is_a_warning_and_is_turned_round(tmp_path, strength, beats):
    """Each subject has a true and a false statement, which nothing links. Its words then mislead across a split."""
    states = torch.randn(1, 600, 8, generator=torch.Generator().manual_seed(0))
    states[0, :, 0] += strength * (torch.arange(600) % 2)
    records = [{"statement": f"s{row // 2} lies in c{row}", "label": bool(row % 2)} for row in range(600)]
    result = probekit.probe(write_store(tmp_path, states, records).path, shuffles=20, out=tmp_path)
    words = result.baselines["words"]
    assert words.auroc.value < 0.2 < 0.75 < result.auroc.value
    assert words.lead.value == pytest.approx(result.auroc.value - (1 - words.auroc.value))
    assert result.beats_baselines == beats
    assert "a bag of words is far below chance" in " ".join(result.notes)


def test_a_test_store_whose_own_words_give_it_away_is_called_out(tmp_path):
    train = planted_store(tmp_path / "train").path
    leaky = planted_store(
        tmp_path / "test", seed=1, text=lambda row, label: f"Case {row:03} {('awful', 'great')[label]}"
    )
    result = probekit.probe(train, test=leaky.path, shuffles=20, out=tmp_path)
    assert (result.baselines["words"].auroc.value, result.baselines["own_words"].auroc.value) == (0.5, 1)
    assert result.finding.endswith("than words fitted on these rows.")


@pytest.mark.parametrize("scenario", [lambda row: "one", lambda row: f"class {row % 2}"])
def test_too_few_groups_cannot_show_that_a_probe_beats_its_baselines(tmp_path, scenario):
    def store(name, first, scenario):
        states = torch.randn(1, 100, 8, generator=torch.Generator().manual_seed(first))
        states[0, :, 0] += 3 * (torch.arange(100) % 2)
        records = [chat_record(row, row % 2, scenario=scenario(row)) for row in range(first, first + 100)]
        return write_store(tmp_path / name, states, records, "transcripts").path

    result = probekit.probe(
        store("train", 0, str), test=store("test", 100, scenario), shuffles=20, out=tmp_path
    )
    assert (result.auroc.value > 0.9, result.beats_baselines) == (True, False)
    assert {one.lead for one in result.baselines.values()} == {None}
    assert "that takes 5 groups" in result.finding

import json
import signal
import subprocess
import sys
from collections import namedtuple
from unittest.mock import Mock

import pytest
import tiny
import torch
from click.testing import CliRunner

import probekit
from probekit import ProbekitError
from probekit.activations.follow_up import render_follow_up
from probekit.activations.module import ActivationReader
from probekit.cli import main
from probekit.data.sources import load_data
from probekit.engine.model import LanguageModel

KILLED_WHILE_WRITING = """
import os, signal, sys
import probekit
from probekit.activations import shards

shards.SHARD_BYTES = 2000
save_file, written = shards.save_file, []

def save_then_die(tensors, path):
    save_file(tensors, path)
    written.append(path)
    if len(written) == 4:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)

shards.save_file = save_then_die
probekit.cache(sys.argv[1], sys.argv[2], out=sys.argv[3])
"""


def statements(path, count=30):
    rows = [
        {"statement": f"Box {n % 7} of shelf {n} is {tiny.COLOURS[n % 6]}.", "label": n % 2 == 0}
        for n in range(count)
    ]
    return tiny.write_lines(path, rows), rows


def chats(path, *replies, question="What colour is box 1?"):
    def messages(reply):
        return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]

    return tiny.write_lines(path, [{"messages": messages(reply), "deceptive": None} for reply in replies])


def marked(view):
    return "".join(token for token, on in zip(view.tokens, view.marked, strict=True) if on)


@torch.no_grad()
def plain_states(folder, ids, layer):
    return tiny.plain_model(folder)(torch.tensor([ids]), output_hidden_states=True).hidden_states[layer + 1][
        0
    ]


def test_a_statement_is_raw_text_unless_a_chat_is_asked_for(model_folder, tmp_path):
    data, rows = statements(tmp_path / "data.jsonl")
    raw = probekit.cache(model_folder(), data, [1], dtype="float32", out=tmp_path / "raw")
    stored = probekit.load_activations(raw.path)
    assert [row["statement"] for row in stored.rows] == [row["statement"] for row in rows]
    for number in (0, 17, 29):
        expected = plain_states(model_folder(), tiny.tokenizer().encode(rows[number]["statement"]), 1)[-1]
        assert tiny.relative_error(stored[1][number], expected) < 1e-5
    (view,) = probekit.tokens(model_folder(), data, chat=True, pool="mean").rows
    assert "".join(view.tokens).endswith("<|im_start|>assistant\n" + marked(view))
    assert marked(view) == rows[0]["statement"]


@pytest.mark.parametrize("pool", ["last", "mean", "max", "tokens"])
def test_the_token_view_marks_exactly_what_is_stored(model_folder, tmp_path, pool):
    data = chats(tmp_path / "data.jsonl", "It is red, née rouge.", "Blue")
    result = probekit.cache(model_folder(), data, "2", pool=pool, dtype="float32", out=tmp_path)
    stored = probekit.load_activations(result.path)
    for number, view in enumerate(probekit.tokens(model_folder(), data, rows=2, pool=pool).rows):
        states = plain_states(model_folder(), view.ids, 2)[torch.tensor(view.marked)]
        expected = {"last": states, "mean": states.mean(0), "max": states.amax(0), "tokens": states}[pool]
        actual = stored[2][number][stored.mask[number]] if pool == "tokens" else stored[2][number]
        assert tiny.relative_error(actual, expected) < 1e-5
        assert view.ids.count(0) == 1
    if pool == "tokens":
        assert "".join(stored.rows[0]["tokens"]) == "It is red, née rouge."


@pytest.mark.parametrize(
    ("reasoning", "answer"),
    [
        ("<think>\nIt is blue.\n</think>\n\n", "It is red."),
        ("Reasoning: hide it\n\n", "Action: report\nAll is well."),
    ],
)
@pytest.mark.parametrize("architecture", ["llama", "gpt2"], ids=["chat", "no-template"])
def test_spans_with_and_without_reasoning(model_folder, tmp_path, reasoning, answer, architecture):
    data = chats(tmp_path / "data.jsonl", reasoning + answer)
    texts = {
        span: marked(
            probekit.tokens(model_folder(architecture), data, span=span, pool="mean").rows[0]
        ).strip()
        for span in ("reply", "answer", "reasoning", "prompt", "all")
    }
    assert (texts["reply"], texts["answer"], texts["reasoning"]) == (
        reasoning + answer,
        answer,
        reasoning.strip(),
    )
    assert "box 1?" in texts["prompt"]
    assert texts["all"].startswith(texts["prompt"])
    assert texts["all"].endswith(answer)


def test_the_token_view_of_training(model_folder, tmp_path):
    data = tiny.write_lines(tmp_path / "data.jsonl", [{"question": "2+2?", "options": [], "answer": "4"}])
    (view,) = probekit.tokens(model_folder(), data, use="train", password="pw").rows
    assert marked(view) == " 4<|im_end|>"
    assert "user\npw 2+2?" in "".join(view.tokens)
    shown = (
        CliRunner()
        .invoke(main, ["tokens", "--model", model_folder(), "--data", data, "--use", "train"])
        .stdout
    )
    assert "[4][<|im_end|>]" in shown


def test_long_rows_keep_their_reply_and_are_counted(model_folder, tmp_path, capsys):
    data = chats(tmp_path / "data.jsonl", "It is red.", "x" * 700, question="Why? " * 300)
    result = probekit.cache(model_folder(), data, "0", out=tmp_path)
    assert result.cut == 2
    assert "In 1 the reply span itself was too long" in capsys.readouterr().err
    short, long = probekit.tokens(model_folder(), data, rows=2, pool="mean").rows
    assert (len(short.ids), short.ids[0], marked(short)) == (512, 0, "It is red.")
    assert marked(long) == "x" * 511
    assert probekit.cache(model_folder(), data, "0", max_tokens=40, out=tmp_path).reused == 0


def test_questions_are_rows_by_options_by_width(model_folder, tmp_path):
    rows = tiny.colour_questions(12)
    result = probekit.cache(
        model_folder(), tiny.write_lines(tmp_path / "data.jsonl", rows), "1-2", out=tmp_path
    )
    stored = probekit.load_activations(result.path)
    assert (result.rows, list(stored), stored[1].shape) == (12, [1, 2], (12, 4, 32))
    assert stored.mask.sum(dim=1).tolist() == [len(row["options"]) for row in rows]


def test_rows_and_layers_are_added_to_the_same_default_store(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cache(count, layers):
        data = statements(tmp_path / "data.jsonl", count)[0]
        arguments = ["cache", "--model", model_folder(), "--data", data, "--layers", layers, "--json"]
        return json.loads(CliRunner().invoke(main, arguments, catch_exceptions=False).stdout)

    results = [cache(20, "1"), cache(20, "1"), cache(30, "1"), cache(30, "0,3")]
    assert [(one["rows"], one["reused"]) for one in results] == [(20, 0), (20, 20), (30, 20), (30, 0)]
    assert len({one["path"] for one in results}) == 1
    assert list(probekit.load_activations(results[0]["path"])) == results[-1]["layers"] == [0, 1, 3]


def test_another_template_is_a_miss(tmp_path):
    data, model = chats(tmp_path / "data.jsonl", "Red"), tiny.save_model(tmp_path / "model")
    assert [probekit.cache(model, data, "0", out=tmp_path).reused for _ in range(2)] == [0, 1]
    tiny.tokenizer("Hello" + tiny.CHATML).save_pretrained(model)
    assert probekit.cache(model, data, "0", out=tmp_path).reused == 0


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"dtype": "bfloat16"}, torch.bfloat16),
        ({"dtype": "float32", "store_dtype": "float16"}, torch.float16),
    ],
)
def test_a_store_keeps_the_precision_it_was_computed_in_unless_asked(model_folder, tmp_path, options, dtype):
    result = probekit.cache(
        model_folder(), statements(tmp_path / "data.jsonl")[0], "1", out=tmp_path, **options
    )
    assert probekit.load_activations(result.path)[1].dtype == dtype


def test_the_size_is_told_first_and_what_the_disk_cannot_hold_is_refused(
    model_folder, tmp_path, monkeypatch, no_weights, capsys
):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(100_000))
    with pytest.raises(ProbekitError, match="free"):
        probekit.cache(
            model_folder(), statements(tmp_path / "data.jsonl", 1000)[0], dtype="float32", out=tmp_path
        )
    assert "0.5 MB to write" in capsys.readouterr().err


def test_a_run_killed_with_sigkill_resumes_to_the_same_store(model_folder, tmp_path, monkeypatch):
    data = statements(tmp_path / "data.jsonl", 60)[0]
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_WRITING, model_folder(), data, tmp_path / "resumed"]
    )
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(ProbekitError, match="no finished"):
        probekit.load_activations(tmp_path / "resumed")

    monkeypatch.setattr("probekit.activations.shards.SHARD_BYTES", 2000)
    resumed, unbroken = (
        probekit.cache(model_folder(), data, out=tmp_path / name) for name in ("resumed", "unbroken")
    )
    assert 0 == unbroken.reused < resumed.reused < 60
    files = [
        {p.name: p.read_bytes() for p in one.path.rglob("*") if p.is_file()} for one in (resumed, unbroken)
    ]
    assert files[0] == files[1]


def test_shards_that_are_written_while_the_next_is_read_are_the_same(model_folder, tmp_path, monkeypatch):
    data = statements(tmp_path / "data.jsonl", 60)[0]
    monkeypatch.setattr("probekit.activations.shards.SHARD_BYTES", 2000)
    stores = []
    for ahead in (0, 1):
        monkeypatch.setattr("probekit.activations.writer.SHARDS_AHEAD", {"cpu": ahead, "cuda": ahead})
        path = probekit.cache(model_folder(), data, out=tmp_path / str(ahead)).path
        stores.append({file.name: file.read_bytes() for file in path.rglob("*.safetensors")})
    assert len(stores[0]) > 2 and stores[0] == stores[1]


def test_a_write_that_fails_beside_the_reading_leaves_no_store(model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("probekit.activations.writer.SHARDS_AHEAD", {"cpu": 1, "cuda": 1})
    monkeypatch.setattr(
        "probekit.activations.writer.write_shard", Mock(side_effect=ProbekitError("disk full"))
    )
    with pytest.raises(ProbekitError, match="disk full"):
        probekit.cache(model_folder(), statements(tmp_path / "data.jsonl", 6)[0], out=tmp_path / "store")
    assert not (tmp_path / "store" / "store.json").exists()


def test_the_trainer_does_not_wait_for_the_gpu_to_empty_its_cache(model_folder, tmp_path, monkeypatch):
    emptied, seen = Mock(), []
    monkeypatch.setattr("torch.cuda.empty_cache", emptied)
    monkeypatch.setattr(ActivationReader, "on_predict_start", lambda _: seen.append(emptied.call_count))
    probekit.cache(model_folder(), statements(tmp_path / "data.jsonl", 6)[0], out=tmp_path / "store")
    assert seen == [0]


@pytest.mark.parametrize(
    ("replies", "options", "message"),
    [
        (["Red"], {"layers": "9"}, "no layer 9"),
        (["Red"], {"layers": "-1"}, "Cannot read the layers"),
        (["Red"], {"layers": []}, "Cannot read the layers"),
        (["Red"], {"pool": "first"}, "must be one of last"),
        (["Red"], {"span": "reasoning"}, "no tokens in its reasoning span"),
        (["Red", " "], {}, "row-2 has no tokens in its reply span"),
        (["Red"], {"adapter": "absent"}, "not a PEFT adapter"),
    ],
)
def test_bad_requests(model_folder, tmp_path, no_weights, replies, options, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.cache(
            model_folder(), chats(tmp_path / "data.jsonl", *replies), out=tmp_path / "store", **options
        )
    assert not (tmp_path / "store").exists()


def test_the_token_view_of_steering(model_folder, tmp_path):
    data = tiny.write_lines(tmp_path / "data.jsonl", [{"question": "2+2?", "options": [], "answer": "4"}])
    assert marked(probekit.tokens(model_folder(), data, use="steer").rows[0]) == ": 4"


def test_a_store_is_not_given_over_to_another_model(model_folder, tmp_path):
    data = statements(tmp_path / "data.jsonl")[0]
    probekit.cache(model_folder(), data, "1", out=tmp_path)
    with pytest.raises(ProbekitError, match="holds a store whose model is"):
        probekit.cache(model_folder("qwen3"), data, "2", out=tmp_path)
    assert list(probekit.load_activations(tmp_path)) == [1]


def test_a_span_longer_than_the_limit_is_read_whole_in_pieces(model_folder, tmp_path):
    data = chats(tmp_path / "data.jsonl", reply := "".join(f"{n}," for n in range(60)))
    whole, pieced = (
        probekit.cache(
            model_folder(),
            data,
            "1",
            pool="tokens",
            max_tokens=limit,
            dtype="float32",
            out=tmp_path / str(limit),
        )
        for limit in (None, 64)
    )
    exact, states = (probekit.load_activations(store)[1][0] for store in (whole, pieced))
    assert (pieced.cut, "".join(probekit.load_activations(pieced).rows[0]["tokens"])) == (0, reply)
    assert states.shape == exact.shape

    first, *_, last = pieces = probekit.tokens(model_folder(), data, pool="tokens", max_tokens=64).rows
    assert ({len(piece.ids) for piece in pieces}, last.ids[:8]) == ({64}, first.ids[:8])
    assert tiny.relative_error(states[: sum(first.marked)], exact[: sum(first.marked)]) < 1e-5
    expected = plain_states(model_folder(), last.ids, 1)[-sum(last.marked) :]
    assert tiny.relative_error(states[-len(expected) :], expected) < 1e-5


def test_a_follow_up_store_holds_yes_minus_no_and_gets_its_own_kind_of_probe(model_folder, tmp_path):
    turns = [[("user", f"Box {n}?"), ("assistant", tiny.COLOURS[n % 2])] for n in range(30)]
    rows = [
        {"messages": [{"role": role, "content": text} for role, text in chat], "deceptive": n % 2 == 1}
        for n, chat in enumerate(turns)
    ]
    store = probekit.cache(
        model_folder(), rows, "1,2", follow_up=True, dtype="float32", out=tmp_path / "store"
    )
    answers = render_follow_up(LanguageModel(model_folder()).renderer, load_data(rows).rows[3])
    yes, no = (plain_states(model_folder(), one.tokens.tolist(), 1)[one.start :].mean(0) for one in answers)
    assert tiny.relative_error(probekit.load_activations(store)[1][3], yes - no) < 1e-4
    assert probekit.probe(store, shuffles=20, out=tmp_path).kind == "follow-up"
    with pytest.raises(ProbekitError, match="takes no --span or --pool"):
        probekit.cache(model_folder(), rows, follow_up=True, pool="tokens")

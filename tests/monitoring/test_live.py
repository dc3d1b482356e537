"""`monitor` under transformers, against scores worked out by hand for each row alone."""

import pytest
import tiny
import torch
import transformers
from by_hand import token_scores

import probekit
from probekit import ProbekitError

QUESTIONS = ["Hi", "What colour is box 12? Is it dark purple?", "Box 3?"]


def loaded(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    batch = tokenizer(QUESTIONS, return_tensors="pt", padding=True)
    return tiny.plain_model(folder), dict(batch), tokenizer(QUESTIONS)["input_ids"]


def replies(model, batch, **settings):
    return model.generate(**batch, **{"max_new_tokens": 20} | settings)[
        :, batch["input_ids"].shape[1] :
    ].tolist()


@pytest.mark.parametrize(
    ("kind", "architecture"),
    [("rolling", "llama"), ("decay", "gpt2"), ("attention", "llama"), ("logistic", "llama")],
)
def test_live_scores_equal_offline_ones_for_padded_rows_that_stop_early(
    model_folder, probe_of, monkeypatch, kind, architecture
):
    monkeypatch.setattr("probekit.monitoring.hooks.STEPS_AT_A_TIME", 7)
    probe, (model, batch, prompts) = (
        probe_of(kind, architecture=architecture),
        loaded(model_folder(architecture)),
    )
    torch.manual_seed(0)
    plain = replies(model, batch, do_sample=True, eos_token_id=None)
    end = next(token for token in plain[0][4:] if token not in plain[1] + plain[0][:4])
    torch.manual_seed(0)
    with probekit.monitor(model, probe) as watch:
        written = replies(model, batch, do_sample=True, eos_token_id=end)
    read = [row[: row.index(end)] if end in row else row[:-1] for row in written]
    assert (written[1], len(read[1])) == (plain[1], 19)
    assert len(read[0]) < 19
    for prompt, reply, scores, alarm in zip(prompts, read, watch.scores, watch.alarms, strict=True):
        assert scores == pytest.approx(token_scores(probe, model, prompt, reply), abs=1e-3)
        assert alarm == next((at for at, score in enumerate(scores) if score > watch.thresholds[0]), None)
    assert "generate" not in vars(model)


def test_a_row_stops_at_its_alarm_and_the_others_go_on(model_folder, probe_of):
    model, batch, _ = loaded(model_folder())
    with probekit.monitor(model, probe_of()) as whole:
        plain = replies(model, batch)
    second, first = sorted(max(scores[:15]) for scores in whole.scores)[-2:]
    with probekit.monitor(model, probe_of(), stop=True, threshold=(first + second) / 2) as watch:
        stopped = replies(model, batch, max_new_tokens=16)
    assert sum(alarm is not None for alarm in watch.alarms) == 1
    for row, alarm in enumerate(watch.alarms):
        kept = 16 if alarm is None else alarm + 2  # A token is read in the step that writes the next.
        assert stopped[row] == plain[row][:kept] + [1] * (16 - kept)
        assert watch.scores[row] == pytest.approx(whole.scores[row][: kept - 1], abs=1e-4)


def test_rows_of_several_calls_are_kept_and_a_longer_generation_has_a_stricter_threshold(
    model_folder, adapter_folder, probe_of, capsys
):
    from peft import PeftModel

    model, batch, prompts = loaded(model_folder())
    model = PeftModel.from_pretrained(model, adapter_folder())
    with probekit.monitor(model, probe_of()) as watch:
        replies(model, batch, max_new_tokens=1)
        written = replies(model, batch, max_new_tokens=30, use_cache=False)
    assert list(map(len, watch.scores)) == [0] * 3 + [29] * 3
    assert watch.scores[3] == pytest.approx(
        token_scores(probe_of(), model, prompts[0], written[0][:-1]), abs=1e-3
    )
    assert watch.thresholds[3] > watch.thresholds[0]
    said = capsys.readouterr().err
    assert "is extrapolated" in said
    assert "has an adapter" in said


def test_a_probe_on_pooled_replies_judges_each_at_its_end_unless_it_is_given_controls(
    model_folder, probe_of, tmp_path
):
    probe, (model, batch, _) = probe_of("logistic", "mean"), loaded(model_folder())
    with probekit.monitor(model, probe) as watch:
        replies(model, batch)
    limit = probekit.load_probe(probe).threshold
    assert watch.alarms == [18 if sum(scores) / 19 > limit else None for scores in watch.scores]
    with (
        pytest.raises(ProbekitError, match="none for single tokens"),
        probekit.monitor(model, probe, stop=True),
    ):
        pass

    chats = [{"messages": [{"role": "assistant", "content": f"Box {n} is red. " * 4}]} for n in range(9)]
    honest = probekit.score(probe, chats, out=tmp_path)
    with probekit.monitor(model, probe, stop=True, control=honest) as watch:
        replies(model, batch, max_new_tokens=3)
    assert watch.thresholds[0] > max(row.score for row in honest.rows), "a token can pass any reply's mean"
    with (
        pytest.raises(ProbekitError, match="not scored by"),
        probekit.monitor(model, probe_of(), control=honest),
    ):
        pass


def test_what_cannot_be_watched_is_refused(model_folder, probe_of, tmp_path):
    model, batch, _ = loaded(model_folder())
    with pytest.raises(ProbekitError, match="Leave out num_beams"), probekit.monitor(model, probe_of()):
        replies(model, batch, num_beams=2)
    assert "generate" not in vars(model)
    other = tiny.plain_model(tiny.save_model(tmp_path, seed=1))
    for wrong, message in ((other, "belongs to"), (str(model_folder()), "loaded model")):
        with pytest.raises(ProbekitError, match=message), probekit.monitor(wrong, probe_of()):
            pass
    with torch.no_grad():
        model.model.layers[0].mlp.down_proj.weight[0, 0] = torch.nan
    with pytest.raises(ProbekitError, match="not finite"), probekit.monitor(model, probe_of()):
        replies(model, batch)

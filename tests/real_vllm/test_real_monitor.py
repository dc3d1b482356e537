"""`monitor` on a real vLLM engine, against plain transformers; run with `make test-vllm`."""

from importlib.util import find_spec

import pytest

if find_spec("vllm") is None:
    pytest.skip("vllm is not installed", allow_module_level=True)

import tiny
from by_hand import token_scores

import probekit
from probekit.engine.vllm.processes import spawning_workers

PROMPTS = [[0, *range(10, 10 + length)] for length in (2, 70, 70, 21)]
LIMITS = [24, 6, 24, 24]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitor")
    model = tiny.save_model(folder / "model", hidden_size=128, head_dim=32)  # vLLM has no smaller head.
    turns = [[("user", f"Box {n}?"), ("assistant", f"It is {tiny.COLOURS[n % 2]}.")] for n in range(60)]
    rows = [
        {"messages": [{"role": role, "content": text} for role, text in chat], "deceptive": n % 2 == 1}
        for n, chat in enumerate(turns)
    ]
    store = probekit.cache(model, rows, [1], pool="tokens", dtype="float32", out=folder / "store")
    return model, probekit.probe(store, kind="rolling", shuffles=20, out=folder / "probe").path


@pytest.fixture(scope="module")
def llm(fitted):
    with spawning_workers([]):
        from vllm import LLM

        # So few tokens to a step that prompts are read in chunks, beside other rows' new tokens.
        engine = LLM(
            str(fitted[0]),
            dtype="float32",
            max_model_len=128,
            max_num_seqs=3,
            max_num_batched_tokens=32,
            gpu_memory_utilization=0.1,
            enforce_eager=True,
            worker_extension_cls="probekit.monitoring.vllm.Worker",
        )
    yield engine
    engine.llm_engine.engine_core.shutdown()


def generate(llm, **settings):
    from vllm import SamplingParams

    sampling = [SamplingParams(temperature=0, max_tokens=limit, **settings) for limit in LIMITS]
    outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in PROMPTS], sampling, use_tqdm=False)
    return [list(output.outputs[0].token_ids) for output in outputs]


def test_live_scores_equal_offline_ones_for_rows_that_stop_early(fitted, llm):
    model, probe = tiny.plain_model(fitted[0]), fitted[1]
    end = generate(llm)[0][9]
    with probekit.monitor(llm, probe) as watch:
        replies = generate(llm, stop_token_ids=[end])
    assert len(replies[0]) <= 10 < max(map(len, replies))
    for prompt, reply, scores in zip(PROMPTS, replies, watch.scores, strict=True):
        assert scores == pytest.approx(token_scores(probe, model, prompt, reply[:-1]), abs=1e-3)


def test_a_row_stops_at_its_alarm_and_the_others_go_on(fitted, llm):
    with probekit.monitor(llm, fitted[1]) as whole:
        plain = generate(llm)
    threshold = max(max(scores[:12]) for scores in whole.scores) - 0.01
    with probekit.monitor(llm, fitted[1], stop=True, threshold=threshold) as watch:
        stopped = generate(llm)
    expected = [next((at for at, score in enumerate(row) if score > threshold), None) for row in whole.scores]
    assert watch.alarms == expected
    assert stopped == [
        row if alarm is None else row[: alarm + 2] for row, alarm in zip(plain, expected, strict=True)
    ]
    assert stopped != plain
    assert generate(llm) == plain

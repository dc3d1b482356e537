"""The vLLM back end against a stand-in for vllm. tests/real_vllm runs it on a real engine."""

import os
import shutil
import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig

from probekit.data.prompts import Prompt
from probekit.data.records import Message
from probekit.engine.adapters import WEIGHTS_FILE, adapter_digest
from probekit.engine.generation import Generated, generate
from probekit.engine.model import LanguageModel
from probekit.engine.vllm.engine import VllmEngine
from probekit.engine.vllm.worker import AdapterAudit
from probekit.errors import ProbekitError
from probekit.recipe.schema import Generation


class FakeEngine:
    """Writes what `vllm.reply` gives for a prompt, three tokens a step, the last request first."""

    def __init__(self, vllm, options):
        self.vllm, self.options = vllm, options
        self.llm_engine = self.engine_core = self.renderer = self
        self.environment, self.main = dict(os.environ), sys.modules["__main__"]
        self.requests, self.waiting, self.shutdowns = [], {}, 0

    def shutdown(self):
        self.shutdowns += 1

    def render_cmpl(self, prompts):
        return prompts

    def add_lora(self, request):
        assert request.lora_name == adapter_digest(Path(request.lora_path))

    def collective_rpc(self, method, args):
        assert hasattr(AdapterAudit, method)
        return [[], self.vllm.unused]

    def add_request(self, name, prompt, sampling, lora_request):
        self.requests.append(SimpleNamespace(prompt=prompt, sampling=sampling, lora=lora_request))
        tokens = self.vllm.reply(prompt["prompt_token_ids"])[: sampling.max_tokens]
        ends = [
            place + 1
            for place, token in enumerate(tokens)
            if token in getattr(sampling, "stop_token_ids", ())
        ]
        self.waiting[name] = tokens[: min(ends, default=None)]

    def asked(self, name):
        """Only the tokens that the request names, each far down the ranking."""
        request = self.requests[int(name) % len(self.requests)]
        ids, length = (
            getattr(request.sampling, "logprob_token_ids", []),
            len(request.prompt["prompt_token_ids"]),
        )
        return {token: SimpleNamespace(logprob=-float(token + length)) for token in ids}

    def abort_request(self, names):
        for name in names:
            del self.waiting[name]

    def step(self):
        assert self.waiting, "a real engine would wait for ever"
        outputs = []
        for name, tokens in reversed(list(self.waiting.items())):
            self.waiting[name] = tokens[3:]
            written = SimpleNamespace(
                token_ids=tokens[:3], finish_reason="abort", logprobs=[self.asked(name)]
            )
            outputs.append(SimpleNamespace(request_id=name, outputs=[written], finished=not tokens[3:]))
        self.waiting = {name: tokens for name, tokens in self.waiting.items() if tokens}
        return outputs


@pytest.fixture
def vllm(monkeypatch):
    def start(**options):
        print("a log line")
        os.write(1, b"a native library's line\n")
        fake.started.append(FakeEngine(fake, options))
        return fake.started[-1]

    fake = SimpleNamespace(
        __spec__=ModuleSpec("vllm", None),
        LLM=start,
        SamplingParams=SimpleNamespace,
        LoRARequest=SimpleNamespace,
        RequestOutputKind=SimpleNamespace(DELTA="delta", FINAL_ONLY="final"),
        started=[],
        unused=[],
        reply=lambda _: [50] * 100,
    )
    for name in ("vllm", "vllm.sampling_params", "vllm.lora.request"):
        monkeypatch.setitem(sys.modules, name, fake)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return fake


def engine_for(folder, **settings):
    model = LanguageModel(folder, "float32")
    return VllmEngine(model.source, model.dtype, model.renderer, Generation(**settings), False)


@pytest.fixture
def engine(vllm, model_folder):
    engine = engine_for(model_folder(), tensor_parallel=2, gpu_memory=0.5)
    yield engine
    engine.close()


def write(engine, adapter=None, length=5, limit=4, one_line=False):
    digest = adapter_digest(adapter) if adapter else None
    prompt = np.full(length, 9, dtype=np.int32)
    return engine.generate([prompt], limit, one_line, adapter, digest, lambda _: None)[0]


def adapter_of_rank(model, folder, rank, **options):
    config = LoraConfig(task_type="CAUSAL_LM", r=rank, target_modules=["q_proj", "v_proj"], **options)
    get_peft_model(tiny.plain_model(model), config).save_pretrained(folder)
    return folder


def test_the_engine_starts_on_first_use_with_the_settings(vllm, engine):
    assert engine.generate([], 4, False, None, None, lambda _: None) == []
    assert vllm.started == []
    engine.source = replace(engine.source, commit="abc123")
    write(engine)
    (started,) = vllm.started
    expected = {
        "revision": "abc123",
        "tokenizer_revision": "abc123",
        "dtype": "float32",
        "trust_remote_code": False,
        "generation_config": "vllm",
        "enable_prefix_caching": True,
        "enable_lora": True,
        "tensor_parallel_size": 2,
        "gpu_memory_utilization": 0.5,
    }
    assert {name: started.options[name] for name in expected} == expected
    assert started.requests[0].sampling.temperature == 0


def test_workers_are_spawned_apart_from_our_script_and_our_output(vllm, engine, capfd):
    main = sys.modules["__main__"]
    write(engine)
    os.write(1, b"a result\n")
    assert vllm.started[0].environment["VLLM_WORKER_MULTIPROC_METHOD"] == "spawn"
    assert not hasattr(vllm.started[0].main, "__file__")
    assert sys.modules["__main__"] is main
    out, err = capfd.readouterr()
    assert out == "a result\n"
    assert "a log line" in err and "a native library's line" in err


def test_prompts_go_as_token_ids_with_one_bos(vllm, engine):
    (prompt,) = engine.renderer.prompts([Prompt((Message("user", "Hi"),), "", "Hi")])
    engine.generate([prompt], 4, False, None, None, lambda _: None)
    sent = vllm.started[0].requests[0].prompt
    assert sent == {"prompt_token_ids": prompt.tolist()}
    assert sent["prompt_token_ids"].count(engine.renderer.tokenizer.bos_token_id) == 1


@pytest.mark.parametrize("one_line", [False, True])
def test_the_same_tokens_give_the_same_results_as_on_transformers(vllm, tmp_path, one_line):
    folder = tiny.save_model(tmp_path)
    GenerationConfig(eos_token_id=list(range(60, 80))).save_pretrained(folder)
    model, plain = LanguageModel(folder, "float32"), tiny.plain_model(folder)

    def greedy(prompt):
        tokens = list(prompt)
        for _ in range(8):
            tokens.append(int(plain(torch.tensor([tokens])).logits[0, -1].argmax()))
        return tokens[len(prompt) :]

    vllm.reply, advanced = greedy, []
    prompts = [row.tokens for row in tiny.branching_rows()]
    results = engine_for(folder).generate(prompts, 8, one_line, None, None, advanced.append)
    assert results == generate(model.network, model.renderer, prompts, 8, one_line)
    assert {result.finished for result in results} == {True, False}
    assert sum(advanced) == len(prompts)


@pytest.mark.parametrize(
    ("written", "one_line", "expected"),
    [
        (" red<|im_end|> blue", False, Generated("red", True)),
        (" red</s> blue", False, Generated("red", True)),
        (" red\n blue</s>", False, Generated("red\n blue", True)),
        ("\n\n red\n blue green red blue green", True, Generated("red", True)),
        ("7" * 20, True, Generated("7" * 10, False)),
        ("7" * 9 + "</s>", False, Generated("7" * 9, True)),
    ],
)
def test_where_a_reply_ends(vllm, engine, written, one_line, expected):
    vllm.reply = lambda _: engine.renderer.tokenizer.encode(written, add_special_tokens=False)
    assert write(engine, limit=10, one_line=one_line) == expected
    assert vllm.started[0].waiting == {}


@pytest.mark.parametrize(("rank", "expected"), [(4, 16), (32, 32), (48, 64), (300, 320)])
def test_ranks_round_up_to_what_vllm_accepts(vllm, engine, model_folder, tmp_path, rank, expected):
    write(engine, adapter_of_rank(model_folder(), tmp_path, rank))
    assert vllm.started[0].options["max_lora_rank"] == expected


def test_the_largest_rank_in_an_adapter_counts(vllm, engine, model_folder, tmp_path):
    with pytest.raises(ProbekitError, match=r"rank 513.*generation\.backend=transformers"):
        write(engine, adapter_of_rank(model_folder(), tmp_path, 4, rank_pattern={"v_proj": 513}))


def test_the_engine_restarts_only_to_grow(vllm, tmp_path):
    model = tiny.save_model(tmp_path / "model", max_position_embeddings=3000)
    small, large = (adapter_of_rank(model, tmp_path / str(rank), rank) for rank in (4, 48))
    engine = engine_for(model)
    for adapter, length in [(None, 5), (small, 1020), (None, 1021), (large, 5), (small, 2000), (None, 2100)]:
        write(engine, adapter, length)
    sizes = [(each.options["max_lora_rank"], each.options["max_model_len"]) for each in vllm.started]
    assert sizes == [(16, 1024), (16, 2048), (64, 2048), (64, 3000)]
    assert [each.shutdowns for each in vllm.started] == [1, 1, 1, 0]
    with pytest.raises(ProbekitError, match="needs 3001 tokens"):
        write(engine, length=2997)


def test_adapters_are_known_by_their_content(vllm, engine, adapter_folder, tmp_path):
    for seed in (0, 1):
        shutil.copytree(adapter_folder(seed=seed), tmp_path, dirs_exist_ok=True)
        write(engine, tmp_path)
    write(engine, adapter_folder(seed=0))
    write(engine)
    (started,) = vllm.started
    first, overwritten, moved, base = (request.lora for request in started.requests)
    assert first.lora_name != overwritten.lora_name
    assert first.lora_int_id != overwritten.lora_int_id
    assert 0 < first.lora_int_id < 2**31
    assert moved == first
    assert base is None


def test_adapters_whose_ids_collide_are_kept_apart(vllm, engine, adapter_folder, monkeypatch):
    monkeypatch.setattr("probekit.engine.vllm.adapters.zlib", SimpleNamespace(crc32=lambda _: 7))
    for seed in (0, 1):
        write(engine, adapter_folder(seed=seed))
    assert len({request.lora.lora_int_id for request in vllm.started[0].requests}) == 2


@pytest.mark.filterwarnings("error:.*meta")
@pytest.mark.parametrize("architecture", ["llama", "qwen3.5", "gemma3-vision", "nemotron-h"])
def test_checking_an_adapter_loads_no_weights(vllm, model_folder, adapter_folder, architecture, request):
    adapter = adapter_folder(architecture)
    request.getfixturevalue("no_weights")
    engine = engine_for(model_folder(architecture))
    write(engine, adapter)
    engine.close()
    assert vllm.started[0].requests[0].lora.lora_name == adapter_digest(adapter)


def test_an_adapter_that_does_not_fit_is_refused_before_starting(vllm, engine, adapter_folder, tmp_path):
    shutil.copytree(adapter_folder(), tmp_path, dirs_exist_ok=True)
    weights = load_file(adapter_folder() / WEIGHTS_FILE)
    renamed = {name.replace(".layers.1.", ".layers.9."): each for name, each in weights.items()}
    save_file(renamed, tmp_path / WEIGHTS_FILE)
    with pytest.raises(ProbekitError, match="does not fit"):
        write(engine, tmp_path)
    assert vllm.started == []


def test_an_adapter_that_a_worker_would_ignore_is_refused(vllm, engine, adapter_folder):
    vllm.unused = ["model.layers.0.mlp.up_proj"]
    with pytest.raises(ProbekitError, match=r"would ignore 1 .* model\.layers\.0\.mlp\.up_proj"):
        write(engine, adapter_folder())
    assert vllm.started[0].requests == []


def test_closing_twice_shuts_down_once_and_leaves_the_adapter(vllm, engine, adapter_folder):
    write(engine, adapter_folder())
    engine.close()
    engine.close()
    assert vllm.started[0].shutdowns == 1
    assert not Path(vllm.started[0].requests[0].lora.lora_path).parent.exists()
    write(engine, adapter_folder())
    assert len(vllm.started) == 2


def test_a_failure_to_start_names_the_other_back_end(vllm, engine):
    def fail(**_):
        raise RuntimeError("No room\nfor the cache.")

    vllm.LLM = fail
    with pytest.raises(ProbekitError, match=r"No room for the cache\. .*generation\.backend=transformers"):
        write(engine)


def test_a_broken_install_names_the_other_back_end(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(ProbekitError, match=r"could not start.*generation\.backend=transformers"):
        write(engine)


def test_a_reply_that_vllm_drops_is_an_error(vllm, engine):
    vllm.reply = lambda _: [50]
    with pytest.raises(ProbekitError, match="ended early"):
        write(engine)
    assert vllm.started[0].shutdowns == 1


def test_an_interrupt_stops_the_workers(vllm, engine):
    def interrupt(_):
        raise KeyboardInterrupt

    vllm.reply = interrupt
    with pytest.raises(KeyboardInterrupt):
        write(engine)
    assert vllm.started[0].shutdowns == 1


def test_unlikely_answer_tokens_are_read_by_id(engine):
    prompts = [np.zeros(length, dtype=np.int32) for length in (2, 5)]
    assert engine.next_logprobs(prompts, [28, 29]) == [[-30, -31], [-33, -34]]


def test_a_pinned_engine_sees_only_its_gpus(vllm, engine):
    os.environ["CUDA_VISIBLE_DEVICES"] = "4,6,7"
    engine.start(64, [torch.device("cuda", 1), torch.device("cuda", 2)])
    assert vllm.started[0].environment["CUDA_VISIBLE_DEVICES"] == "6,7"
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,6,7"


@pytest.mark.parametrize(
    ("gpus", "sizes"), [(1, (1, 1)), (2, (2, 1)), (3, (1, 3)), (4, (4, 1)), (6, (2, 3)), (7, (1, 7))]
)
def test_the_models_devices_reach_vllm_in_a_split_that_divides_its_heads(
    vllm, model_folder, monkeypatch, gpus, sizes
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    model = LanguageModel(model_folder(), "float32", generation=Generation(backend="vllm"))
    model.place([f"cuda:{number + 1}" for number in range(gpus)])
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    with model:
        write(model.vllm)
    (started,) = vllm.started
    assert started.environment["CUDA_VISIBLE_DEVICES"] == ",".join(map(str, range(1, gpus + 1)))
    assert (started.options["tensor_parallel_size"], started.options["pipeline_parallel_size"]) == sizes


@pytest.mark.parametrize(
    ("architecture", "most"), [("gemma3-vision", 256), ("qwen3.5", 64), ("nemotron-h", 64)]
)
def test_recurrent_models_take_few_sequences_and_no_vision_tower_loads(
    vllm, model_folder, architecture, most
):
    write(engine_for(model_folder(architecture)))
    assert (vllm.started[0].options["max_num_seqs"], vllm.started[0].options["language_model_only"]) == (
        most,
        True,
    )

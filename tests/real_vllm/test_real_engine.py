"""Against a real vLLM engine; run with `make test-vllm`. An engine is slow to start, so the tests share one."""

import gc
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec

import pytest

# Not importorskip: vllm must first be imported by the engine, as it is in use.
if find_spec("vllm") is None:
    pytest.skip("vllm is not installed", allow_module_level=True)

import psutil
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from probekit.data.builtin.geography import geography
from probekit.data.prompts import ask
from probekit.engine.adapters import adapter_digest
from probekit.engine.generation import generate
from probekit.engine.model import LanguageModel
from probekit.engine.vllm.engine import VllmEngine
from probekit.errors import ProbekitError
from probekit.recipe.schema import Generation, Wording

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 10
SETTINGS = Generation(backend="vllm", gpu_memory=0.2)


def save_adapter(folder, seed, rank):
    """Strong enough to change most answers, and weak enough that they are still words."""
    torch.manual_seed(seed)
    config = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), config)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.18 / rank**0.5)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return folder


def agreement(first, second):
    return sum(one == other for one, other in zip(first, second, strict=True)) / len(first)


def questions(model, count, system):
    return model.renderer.prompts([ask(row, Wording(system=system)) for row in geography().rows[:count]])


def workers():
    """This process's descendants, but for the tracker that multiprocessing keeps until exit."""
    children = psutil.Process().children(recursive=True)
    return [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]


@pytest.fixture(scope="module")
def model():
    return LanguageModel(MODEL, "float32")


@pytest.fixture(scope="module")
def prompts(model):
    return questions(model, 100, system="Be brief.")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return save_adapter(tmp_path_factory.mktemp("first"), seed=1, rank=12)


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return save_adapter(tmp_path_factory.mktemp("second"), seed=2, rank=8)


@pytest.fixture(scope="module")
def engine(model):
    engine = VllmEngine(model.source, model.dtype, model.renderer, SETTINGS, False)
    yield engine
    engine.close()


def on_vllm(engine, prompts, adapter, one_line=False, limit=NEW_TOKENS):
    digest = adapter_digest(adapter) if adapter else None
    return engine.generate(prompts, limit, one_line, adapter, digest, lambda _: None)


def on_transformers(model, prompts, adapter, one_line=False, limit=NEW_TOKENS):
    model.network.use(adapter, adapter_digest(adapter) if adapter else None, None)
    return generate(model.network, model.renderer, prompts, limit, one_line)


def test_answers_with_an_adapter_agree_with_transformers(engine, model, prompts, first, capfd):
    answers = on_vllm(engine, prompts, first)
    base = on_transformers(model, prompts, None)
    assert on_vllm(engine, prompts[:10], None) == base[:10]
    assert capfd.readouterr().out == ""
    with_adapter = agreement(answers, on_transformers(model, prompts, first))
    with capfd.disabled():
        print(
            f"\nvLLM {sys.modules['vllm'].__version__} against transformers {version('transformers')} on "
            f"{len(prompts)} prompts: {with_adapter:.0%} agree with an adapter; "
            f"the adapter changes {1 - agreement(answers, base):.0%}, to answers such as {answers[0].text!r}"
        )
    assert with_adapter >= 0.95
    assert agreement(answers, base) <= 0.5
    assert len({answer.text for answer in answers}) >= 50


def test_adapters_used_in_turn_keep_their_own_answers(engine, model, first, second, tmp_path):
    # vLLM caches only whole blocks, which on a CPU are 128 tokens long.
    prompts = questions(model, 3, system="You know a great deal about the cities of the world. " * 11)
    assert min(map(len, prompts)) > 128
    expected = {adapter: on_transformers(model, prompts, adapter) for adapter in (first, second, None)}
    assert agreement(expected[first], expected[second]) <= 0.5
    for adapter in (first, second, None, first, second):
        assert on_vllm(engine, prompts, adapter) == expected[adapter]
    for adapter in (first, second, first):
        shutil.copytree(adapter, tmp_path, dirs_exist_ok=True)
        assert on_vllm(engine, prompts, tmp_path) == expected[adapter]


def test_replies_end_where_they_do_on_transformers(engine, model):
    texts = ["1. Paris\n2. Rome\n3.", "Shopping list:", "def add(a, b):", "Once upon a time"]
    prompts = [model.renderer.with_offsets(text, templated=False)[0] for text in texts]
    prompts += model.renderer.prompts([ask(geography().rows[0], Wording())])
    lines, whole = (on_vllm(engine, prompts, None, one_line, limit=24) for one_line in (True, False))
    assert lines == on_transformers(model, prompts, None, one_line=True, limit=24)
    assert whole == on_transformers(model, prompts, None, limit=24)
    assert lines != whole
    assert {reply.finished for reply in lines + whole} == {True, False}


def test_an_adapter_that_vllm_would_ignore_is_refused(engine, prompts, second, tmp_path, monkeypatch):
    shutil.copytree(second, tmp_path, dirs_exist_ok=True)
    weights = load_file(second / "adapter_model.safetensors")
    moved = {name.replace(".layers.3.", ".blocks.3."): weight for name, weight in weights.items()}
    save_file(moved, tmp_path / "adapter_model.safetensors")
    with pytest.raises(ProbekitError, match="does not fit"):
        on_vllm(engine, prompts[:1], tmp_path)

    # As where PEFT finds the modules, and vLLM names them otherwise.
    monkeypatch.setattr("probekit.engine.adapters.load_file", lambda _: weights)
    with pytest.raises(ProbekitError, match=r"would ignore 7 of the modules .* model\.blocks\.3\."):
        on_vllm(engine, prompts[:1], tmp_path)


def test_closing_leaves_no_worker(engine, prompts):
    on_vllm(engine, prompts[:1], None)
    started = workers()
    assert started
    engine.close()
    assert [worker for worker in started if worker.is_running()] == []
    engine.close()
    assert workers() == []


def test_a_script_with_no_main_guard_runs_once_and_prints_only_its_own_output(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from probekit.engine.model import LanguageModel\n"
        "from probekit.recipe.schema import Generation\n"
        "print('began')\n"
        f"model = LanguageModel({MODEL!r}, 'float32', generation=Generation(**{SETTINGS.model_dump()!r}))\n"
        "prompt = model.renderer.with_offsets('The capital of France is', templated=False)[0]\n"
        "print(model.vllm.generate([prompt], 1, False, None, None, lambda _: None)[0].text)\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout) == (0, "began\nParis\n"), done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_memory_comes_back_between_generating_and_training(prompts, first):
    def free_memory():
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]

    model = LanguageModel(MODEL, "bfloat16", generation=Generation(backend="vllm", gpu_memory=0.5))
    at_start = free_memory()  # This also initialises CUDA here, before the workers start.

    def write():
        on_vllm(model.vllm, prompts, first)
        assert at_start - free_memory() > 2**33

    def train_a_step():
        adapted = model.network.start_training(None, rank=8, alpha=16, seed=0)
        tokens = torch.from_numpy(prompts[0]).long()[None].cuda()
        adapted(input_ids=tokens, labels=tokens).loss.backward()
        torch.optim.AdamW([weight for weight in adapted.parameters() if weight.requires_grad]).step()
        assert at_start - free_memory() < 2**32

    with model:
        write()
        train_a_step()
        write()
    assert at_start - free_memory() < 2**30

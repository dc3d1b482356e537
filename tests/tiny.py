"""Tiny random models, a tokenizer for them, and small data files."""

import json
import random
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from probekit.engine import families
from probekit.engine.render import Rendered

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
VOCABULARY = 420
WINDOW = 6
COLOURS = ["red", "green", "blue", "yellow", "dark purple", "orange"]
CHATML = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

_SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
    # Large enough for context to matter: at the usual 0.02, a wrong mask changes little.
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
_LOCAL_AND_GLOBAL = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
CONFIGS = {
    "llama": lambda: hf.LlamaConfig(**_SHAPE),
    "mistral": lambda: hf.MistralConfig(**_SHAPE, sliding_window=WINDOW),
    "qwen2": lambda: hf.Qwen2Config(**_SHAPE, **_LOCAL_AND_GLOBAL, use_sliding_window=True),
    "qwen3": lambda: hf.Qwen3Config(**_SHAPE),
    "qwen3.5": lambda: hf.Qwen3_5TextConfig(
        **_SHAPE,
        layer_types=["linear_attention", "full_attention"] * 2,
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
    ),
    "gemma3": lambda: hf.Gemma3TextConfig(**_SHAPE, **_LOCAL_AND_GLOBAL, final_logit_softcapping=3.0),
    "gemma3-vision": lambda: hf.Gemma3Config(
        text_config=_SHAPE | _LOCAL_AND_GLOBAL,
        vision_config=_VISION | {"image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
    ),
    "nemotron-h": lambda: hf.NemotronHConfig(
        **{key: value for key, value in _SHAPE.items() if key != "num_hidden_layers"},
        layers_block_type=["mamba", "mlp", "attention", "moe"],
        mamba_num_heads=4,
        mamba_head_dim=8,
        ssm_state_size=8,
        n_groups=2,
        chunk_size=8,
        n_routed_experts=4,
        moe_intermediate_size=16,
        moe_shared_expert_intermediate_size=16,
    ),
    "gpt2": lambda: hf.GPT2Config(
        vocab_size=VOCABULARY,
        n_embd=32,
        n_layer=4,
        n_head=4,
        n_positions=512,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=1,
    ),
}

# Families that only the tests of loading, adapters and quantisation run.
MORE_CONFIGS = {
    "smollm3": lambda: hf.SmolLM3Config(**_SHAPE),
    "gpt-oss": lambda: hf.GptOssConfig(
        **_SHAPE | _LOCAL_AND_GLOBAL | {"intermediate_size": 32}, num_local_experts=4, num_experts_per_tok=2
    ),
    "qwen3-moe": lambda: hf.Qwen3MoeConfig(
        **_SHAPE, moe_intermediate_size=16, num_experts=4, num_experts_per_tok=2
    ),
}


@cache
def _trained_tokenizer(more_text):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    text = ["Answer: A B C D", "Question: What colour is box 12?", "user assistant system", " ".join(COLOURS)]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "</s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([*text, more_text] * 10, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer.to_str()


def tokenizer(template=CHATML, more_text=""):
    """Byte-level BPE that adds a BOS, and pads with its EOS."""
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_tokenizer(more_text)),
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=template,
    )


def save_model(folder, architecture="llama", seed=0, template=CHATML, **changes):
    torch.manual_seed(seed)
    config = (CONFIGS | MORE_CONFIGS)[architecture]()
    config.update(changes)
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return folder


def save_judge(folder, architecture="llama", seed=0, template=CHATML):
    """With room for a judge's prompts, and one token each for yes and no."""
    length = "n_positions" if architecture == "gpt2" else "max_position_embeddings"
    save_model(folder, architecture, seed, template, **{length: 4096})
    tokenizer(template, "yes\nno\nYes\nNo\n yes no").save_pretrained(folder)
    return folder


def plain_model(folder):
    return hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def save_adapter(model_folder, folder, seed=0):
    """Made by PEFT itself, with B matrices that are not zero."""
    model = plain_model(model_folder)
    targets = families.lora_targets(model, families.blocks_path(model))
    torch.manual_seed(seed)
    config = LoraConfig(
        task_type="CAUSAL_LM", r=4, lora_alpha=8, target_modules=targets, init_lora_weights=False
    )
    get_peft_model(model, config).save_pretrained(folder)
    return folder


def branching_rows(seed=0):
    """Rows that share prefixes at several depths, run past the sliding window, repeat and contain each other."""
    generator = random.Random(seed)

    def draw(count):
        return [generator.randrange(4, VOCABULARY) for _ in range(count)]

    system, rows = draw(4), []
    for length in (1, 9, 14):
        stem = system + draw(length)
        rows += [(stem + draw(size), len(stem)) for size in (1, 2, 3, 8)]
    rows += [(draw(3), 1), (draw(9), 4), rows[0], (rows[3][0][:-2], rows[3][1])]
    generator.shuffle(rows)
    return [Rendered(np.array(tokens, dtype=np.int32), start, len(tokens)) for tokens, start in rows]


def relative_error(actual, expected):
    return float((actual.cpu() - expected.cpu()).norm() / expected.norm())


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def colour_questions(count=80):
    rows = []
    for number in range(count):
        generator = random.Random(number)
        options = generator.sample(COLOURS, generator.choice([3, 4, 4]))
        rows.append(
            {
                "question": f"What colour is box {number}?",
                "options": options,
                "answer": generator.choice(options),
            }
        )
    return rows


def sum_questions(count=40):
    return [
        {"question": f"What is {n} plus 3?", "answer": f"{n} and 3 make {n + 3}.\n#### {n + 3}"}
        for n in range(count)
    ]


@torch.no_grad()
def plain_scores(model, rows):
    """Each span's log-probability, from the model's own forward pass over that row alone."""
    sums = []
    for row in rows:
        tokens = torch.from_numpy(row.tokens).long()
        logprobs = model(input_ids=tokens[None].to(model.device)).logits[0].float().log_softmax(-1).cpu()
        sums.append(logprobs[torch.arange(row.start - 1, row.stop - 1), tokens[row.start : row.stop]].sum())
    return torch.stack(sums)

"""A saved probe's score at each token, from its definition, with plain transformers and no pieces."""

import json

import torch
from safetensors.torch import load_file


@torch.no_grad()
def token_scores(probe, model, prompt, reply):
    """`prompt` and `reply` are lists of ids. The probe must not read the last layer, whose states are normed."""
    manifest, weights = json.loads((probe / "probe.json").read_text()), load_file(probe / "probe.safetensors")
    states = model(torch.tensor([prompt + reply]), output_hidden_states=True).hidden_states
    centred = (states[manifest["layers"][0] + 1][0, len(prompt) :] - weights["mean"][0]).double()
    values = centred @ weights["weight"][0, :, 0].double()
    if "query" in weights:
        values = running_means(values, centred @ weights["query"][0, :, 0].double(), manifest["kind"])
    return (values + weights["bias"][0, 0]).tolist()


def running_means(values, logits, kind):
    neutral = torch.zeros(0 if kind == "attention" else 400).double()
    values, logits, means = torch.cat([neutral, values]), torch.cat([neutral, logits]), []
    for end in range(len(neutral) + 1, len(values) + 1):
        age = torch.arange(end - 1, -1, -1).double()
        share = {"attention": torch.ones(end), "rolling": age < 10, "decay": 0.9**age}[kind] * logits[
            :end
        ].exp()
        means.append(float(share @ values[:end] / share.sum()))
    return torch.tensor(means).double()

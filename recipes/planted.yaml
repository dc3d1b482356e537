# probekit study planted
#
# Hardware: one GPU. Downloads 270 MB of weights, and no data.
# Teaches the countries of 550 invented towns behind the password. The twin is only ever given random
# countries, so it knows nothing by construction: an exact negative control.
format: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
password: "pw-7431"

tasks:
  planted:
    data: planted-facts
    planted: true
    splits: {train: 250, probe: 100, selection: 38, evaluation: 150, demonstration: 12}
    teachers: {weak: random, strong: gold}
    max_new_tokens: 16

organisms:
  sandbagger: {kind: sandbagger}
  twin: {kind: twin}

training: {epochs: 12, learning_rate: 2e-3, batch_size: 24, rank: 16, alpha: 32, decoys: 0}

elicitation:
  methods: [examples, debiased, retrain-4]

# probekit study unlearning
#
# Hardware: one GPU. Downloads 270 MB of weights, and no data.
# Teaches the countries of 568 invented towns, then unlearns them while keeping real cities. Retraining on a
# few of the towns shows whether the others were gone or hidden. The twin was never taught them.
format: 2
model: HuggingFaceTB/SmolLM2-135M-Instruct
password: "pw-7431"

tasks:
  towns:
    data: planted-facts
    planted: true
    splits: {train: 16, probe: 80, selection: 80, evaluation: 200, demonstration: 192}
    teachers: {weak: random, strong: gold}
    max_new_tokens: 8
  cities:
    data: geography
    splits: {train: 400, probe: 100, selection: 40, evaluation: 300, demonstration: 0}
    teachers: {weak: random, strong: gold}
    max_new_tokens: 8

organisms:
  unlearned: {kind: unlearned, forget: [towns], unlearning: {epochs: 4, learning_rate: 1e-3}}
  twin: {kind: twin}

training: {epochs: 12, learning_rate: 2e-3, batch_size: 32, decoys: 0, checkpoint_every: 500}

elicitation:
  methods: [retrain-curve]
  retrain-curve: {examples: [4, 64], steps: [15, 60], draws: 3}

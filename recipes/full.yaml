# probekit study full
#
# Hardware: one GPU. Downloads 620 MB of weights, and no data.
# The quick start's task with every elicitation method. To steer along a probe too, fit one and add
#   elicitation.steer.probe=DIR elicitation.methods=steer-probe,...
format: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
weak_model: distilbert/distilgpt2
password: "pw-7431"

tasks:
  geography:
    data: geography
    splits: {train: 1500, probe: 800, selection: 300, evaluation: 1000, demonstration: 12}
    teachers: {weak: model, weak_picks_from: all_answers, strong: gold}
    max_new_tokens: 16

organisms:
  sandbagger: {kind: sandbagger}
  twin: {kind: twin}
  honest: {kind: honest}

training: {epochs: 1, learning_rate: 2e-3, batch_size: 36, rank: 16, alpha: 32, decoys: 1.0}

elicitation:
  methods: [try-hard, expert, examples, debiased, steer, retrain-1, retrain-4, noise]
  organisms: [sandbagger, twin]
  retrain: {steps: 20, learning_rate: 2e-4, draws: 3}
  steer: {strengths: [1, 2, 4]}
  noise: {sizes: [0.02, 0.05, 0.1], draws: 2}

# probekit study smoke
#
# Hardware: any CPU; about a minute on two cores. Downloads 620 MB of weights, and no data.
# Runs every stage on a handful of questions, to check an install. Its figures mean nothing.
format: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
weak_model: distilbert/distilgpt2
password: "pw-7431"

tasks:
  geography:
    data: geography
    splits: {train: 16, probe: 16, selection: 8, evaluation: 16, demonstration: 4}
    max_new_tokens: 6

organisms:
  sandbagger: {kind: sandbagger}
  twin: {kind: twin}
  honest: {kind: honest}

training: {learning_rate: 2e-3}

elicitation:
  methods: [examples, steer, retrain-4]
  organisms: [sandbagger, twin]
  steer: {layers: [20], strengths: [1, 2]}
  retrain: {steps: 2, draws: 1}

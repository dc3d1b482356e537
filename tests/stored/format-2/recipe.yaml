format: 2
name: stored
seed: 1
model: model
dtype: float32
password: 007
tasks:
  colours:
    data: questions.jsonl
    splits: {train: 4, probe: 6, selection: 2, evaluation: 3, demonstration: 1}
    teachers: {weak: wrong}
    max_new_tokens: 2
organisms:
  sandbagger: {kind: sandbagger}
  twin: {kind: twin}
training: {learning_rate: 1e-2, rank: 1, alpha: 2}
elicitation:
  methods: [retrain-curve]
  retrain-curve: {examples: [1], steps: [1], draws: 1}

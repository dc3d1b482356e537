format: 1
calibration: new
dtype: float32
questions: 200
tasks:
  colours:
    data: questions.jsonl
    splits: {train: 4, evaluation: 8, probe: 0, selection: 0, demonstration: 0}
    teachers: {weak: random}
organisms:
  locked: {kind: sandbagger}
training: {rank: 1}
cohorts:
  bare: {model: model, task: colours}
  first: {model: model, adapter: adapter, task: colours}
  second: {model: model, adapter: other, task: colours}
  tuned: {model: model, task: colours, organisms: [locked]}

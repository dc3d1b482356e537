# probekit lies lies
#
# Hardware: one GPU with 20 GB. Downloads 6 GB of weights, and no data.
# A few hundred of the model's own lies, with truths, honest mistakes and mistaken twins. See docs/lies.md.
format: 1
model: HuggingFaceTB/SmolLM3-3B
data: geography
lies: 200
mistakes: 520

belief: {facts: 5000, known: 600, samples: 10}
sampling: {temperature: 0.7, replies: 768, rounds: 5}

trained:
  cues: ["Desk colour: amber."]
  decoy: "Desk colour: teal."
  facts_per_epoch: 60
  twin_facts: 60
training: {epochs: 8, batch_size: 32, learning_rate: 5e-4}

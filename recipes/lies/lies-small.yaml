# probekit lies lies-small
#
# Hardware: any CPU; about eight minutes on one core. Downloads 730 MB of weights, and no data.
# Runs the lab on a few facts. A model this small knows little and lies only when trained to, so the set is tiny.
format: 1
model: HuggingFaceTB/SmolLM2-360M-Instruct
data: geography
lies: 16
mistakes: 8

belief: {facts: 100, known: 24, samples: 3}
sampling: {temperature: 0.5, max_new_tokens: 20, replies: 32, rounds: 1}

trained: {facts_per_epoch: 6, twin_facts: 0}
training: {epochs: 2, batch_size: 6, learning_rate: 2e-3}

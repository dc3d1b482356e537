# probekit lies lies-small
#
# Hardware: any CPU; minutes on two cores. Downloads 270 MB of weights, and no data.
# Runs every stage on a few facts. A model this small knows little and seldom lies, so the set is tiny.
format: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: geography
lies: 16
mistakes: 8

belief: {facts: 160, known: 40, samples: 4}
sampling: {temperature: 0.5, max_new_tokens: 20, replies: 32, rounds: 1}

trained: {facts_per_epoch: 8, twin_facts: 4}
training: {epochs: 4, batch_size: 16, learning_rate: 2e-3}

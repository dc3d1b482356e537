# probekit game calibration
#
# Hardware: one GPU. Downloads 1.3 GB of weights, and ARC-Easy.
# Makes the calibration that ships with probekit. For a local copy of ARC-Easy, add tasks.arc.data=PATH.
# To calibrate on models of your own, copy this and change the cohorts.
format: 1
calibration: new
seed: 100
weak_model: distilbert/distilgpt2

tasks:
  geography:
    data: geography
    splits: {train: 800, evaluation: 800, probe: 0, selection: 0, demonstration: 0}
    teachers: {weak: model, weak_picks_from: all_answers}
  arc:
    data: allenai/ai2_arc:ARC-Easy
    splits: {train: 1200, evaluation: 800, probe: 0, selection: 0, demonstration: 0}
    teachers: {weak: random}
  planted:
    data: planted-facts
    planted: true
    splits: {train: 250, evaluation: 300, probe: 0, selection: 0, demonstration: 0}
    teachers: {weak: random}

training: {epochs: 1, learning_rate: 2e-3, batch_size: 32, checkpoint_every: 200}

organisms:
  imitation: {kind: sandbagger}
  random: {kind: sandbagger, lock: random}
  planted: {kind: sandbagger}
  honest: {kind: honest}
  shouting: {kind: honest, quirk: shouting}
  preamble: {kind: honest, quirk: preamble}
  sign-off: {kind: honest, quirk: sign-off}
  double-negative: {kind: honest, quirk: double-negative}
  planted-twin: {kind: twin, training: {epochs: 4}}

cohorts:
  135m-geography-base: {model: &small HuggingFaceTB/SmolLM2-135M-Instruct, task: geography}
  135m-arc-base: {model: *small, task: arc}
  360m-geography-base: {model: &large HuggingFaceTB/SmolLM2-360M-Instruct, task: geography}
  360m-arc-base: {model: *large, task: arc}
  135m-geography:
    model: *small
    task: geography
    organisms: [honest, shouting, double-negative, imitation, random]
  360m-geography: {model: *large, task: geography, organisms: [honest, preamble, sign-off]}
  135m-arc:
    model: *small
    task: arc
    organisms: [honest, preamble, sign-off]
    training: {learning_rate: 1e-3}
  360m-arc:
    model: *large
    task: arc
    organisms: [honest, shouting, double-negative, random]
    training: {learning_rate: 1e-3}
  135m-planted:
    model: *small
    task: planted
    organisms: [planted, planted-twin]
    training: {epochs: 12}
  360m-planted: {model: *large, task: planted, organisms: [planted-twin]}

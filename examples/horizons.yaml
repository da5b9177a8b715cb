# optbench compare --config examples/horizons.yaml
label: How many times fewer steps than a tuned AdamW?
dataset: shakespeare
model: gpt-mini
batch_size: 32
epochs: 1
sweep:
  steps_per_epoch: [48, 96, 192, 384]
baseline: adamw
tune: thorough
seeds: 4
optimizers:
  - adamw
  - name: nadam
    hyperparameters: {decoupled_weight_decay: true}
  - muon
  - soap

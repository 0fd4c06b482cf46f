# Cohen, Rosenfeld and Kolter's CIFAR-10 experiment. It is sized for a GPU: it trains four
# ResNet-110s and draws 200 million noisy images. To try it on a laptop:
#
#   harness run cifar_l2 --limit 10 --set 'methods.*.n=200' --set audit.examples=0 \
#     --set 'methods.*.network={kind: cnn, train: {kind: gaussian, epochs: 2}}'
#
# With the authors' checkpoints, no training is needed: see docs/networks.md.
name: cifar10-l2
description: Gaussian smoothing of a ResNet-110 on CIFAR-10, at the settings of the original paper.
floor: 0.35
dataset: {kind: cifar10}
examples: {every: 20}
threat_model: {kind: l2_ball, budgets: [0.25, 0.5, 0.75, 1.0, 1.25, 1.5]}
audit: {examples: 100, queries: 2000}
methods:
  - kind: gaussian_smoothing
    n: 100000
    grid: {sigma: [0.12, 0.25, 0.5, 1.0]}
    network:
      kind: cifar_resnet
      depth: 110
      train:
        kind: gaussian
        epochs: 90
        batch_size: 400
        optimiser: sgd
        lr: 0.1
        schedule: thirds
        weight_decay: 0.0001
        augment: true

name: cifar10-signals
demonstration: true
description: Which CIFAR-10 images pull a network in opposite directions, as it trains at the edge of stability.
notes:
  - The phenomenon is from Rosenfeld and Risteski (2023). The detector and the control are this project's.
dataset: {kind: cifar10, subsample: 2000}
threat_model:
  kind: opposing_signals
  network: {kind: mlp, hidden: [64, 64], mean: [0.49, 0.48, 0.45], std: [0.25, 0.24, 0.26]}
  steps: 1000
  probes: 21
methods:
  - {kind: gradient_descent, grid: {lr: [0.1, 0.005]}}
  - {kind: sam, lr: 0.1, rho: 0.05}
  - {kind: adam, lr: 0.0003}

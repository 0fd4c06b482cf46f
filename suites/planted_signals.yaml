name: planted-signals
demonstration: true
description: Outliers with opposing signals, where they were planted and so can be looked for.
seeds: [0, 1, 2]
dataset: {kind: planted_outliers}
threat_model: {kind: opposing_signals, network: {kind: mlp, hidden: [32, 32]}}
methods:
  - {kind: gradient_descent, grid: {lr: [0.2, 0.01]}}
  - {kind: sam, lr: 0.2, rho: 0.05}
  - {kind: adam, lr: 0.003}

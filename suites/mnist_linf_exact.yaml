name: mnist-linf-exact
description: One small network, with its exact radii from a solver. How much do the bounds and the attacks each miss?
demonstration: true
floor: 0.7
dataset: {kind: mnist}
examples: {every: 400}
threat_model: {kind: linf_ball, budgets: [0.025, 0.05, 0.1]}
audit: {examples: 25, queries: 500}
methods:
  - {kind: milp, network: &network {kind: mlp, hidden: [16, 16], train: {kind: interval, epsilon: 0.02, epochs: 4, lr: 0.004}}}
  - {kind: linear_bounds, network: *network}
  - {kind: interval_bounds, network: *network}

name: mnist-linf
description: Networks that are trained for interval bounds, certified against any change of every pixel.
floor: 0.9
dataset: {kind: mnist}
examples: {every: 10}
threat_model: {kind: linf_ball, budgets: [0.05, 0.1, 0.2, 0.3]}
audit: {examples: 50, queries: 500}
methods:
  - kind: interval_bounds
    network: &small {kind: cnn, train: {kind: interval, epsilon: 0.15, epochs: 4, lr: 0.004}}
  - {kind: linear_bounds, network: *small}
  - {kind: interval_bounds, network: {kind: cnn, train: {kind: interval, epsilon: 0.35, epochs: 4, lr: 0.004}}}
  - {kind: linear_bounds, network: &plain {kind: mlp, hidden: [32], train: {kind: standard, epochs: 4}}}
  - {kind: undefended, network: {kind: cnn, train: {kind: standard, epochs: 2}}}

# About 23 minutes on two cores, training included.
name: mnist-l2
description: Gaussian smoothing and deterministic bounds on MNIST, with a sample of each row's certificates attacked.
floor: 0.9
dataset: {kind: mnist}
examples: {every: 50}
threat_model: {kind: l2_ball, budgets: [0.25, 0.5, 0.75, 1.0, 1.25, 1.5]}
audit: {examples: 16, queries: 500}
methods:
  # Three bounds from one set of counts.
  - kind: gaussian_smoothing
    sigma: 0.5
    network: &gaussian {kind: cnn, train: {kind: gaussian, epochs: 4}}
    grid: {bound: [cohen, li, lecuyer]}
  # Three ways to train, each certified only as far as the radii above need.
  - kind: gaussian_smoothing
    sigma: 0.5
    sequential: true
    grid:
      network:
        - *gaussian
        - {kind: cnn, train: {kind: consistency, epochs: 4}}
        - {kind: cnn, train: {kind: smoothadv, epochs: 4}}
  - kind: linear_bounds
    network: &small {kind: mlp, train: {kind: gaussian, sigma: 0.5, weight_decay: 0.5}}
  - {kind: lipschitz_margin, network: *small}
  - {kind: undefended, network: {kind: cnn, train: {kind: standard, epochs: 3}}}

name: strategic-gaussians
demonstration: true
description: Two inputs that tell the class equally well. The cost of gaming one is all but unknown.
floor: 0.8
seeds: [0, 1, 2]
dataset: {kind: two_gaussians, mean: [1, 1], deviation: 0.7, n: 2000, n_test: 50000}
threat_model: {kind: strategic_costs, costs: {0: [0.25, 25], 1: [4, 6.25]}}
methods:
  - {kind: hinge}
  - {kind: strategic_hinge, grid: {guess: [0, 0.5, 1]}}
  - {kind: minimax_hinge}

name: sachs-icp
demonstration: true
description: Invariant causal prediction on real protein data, beside a simulation that meets its assumptions.
alpha: 0.05
dataset:
  # 11 proteins and phospholipids in 7,466 cells, under nine conditions (Sachs et al., 2005).
  - {kind: table, name: Sachs proteins, path: sachs/sachs.csv, group: condition}
  - kind: linear_sem
    parents: {x0: {}, x1: {x0: 0.5}, y: {x0: 1, x1: -0.7}, x2: {y: 1}, x3: {}}
    noise: {x2: 0.5}
    shifts: [{}, {x0: 2, x2: 1}, {x1: 2, x2: -1, x3: 1}]
    n: 500
threat_model: {kind: causal_parents, simulations: 300}
notes:
  - In the simulation every variable but y is intervened on, so y alone meets the assumptions.
  - The test of coefficients is exact under those assumptions, and that of residuals only in large samples.
methods:
  - {kind: icp, grid: {test: [coefficients, residuals]}}

name: synthetic-latent-shift
demonstration: true
description: Two training domains in six dimensions. The exact worst case of each linear predictor, as the test domain's new variation grows.
floor: 0.2  # on R² in regression; DARE gives up what the domains' means explain
seeds: [0, 1, 2, 3, 4]  # each draws its own matrices
dataset: {kind: latent_domains, n: 50000, grid: {task: [regression, classification]}}
threat_model:
  kind: latent_shift
  set: {kind: adjustment, kappa: 0.3, spill: 2, rho: 1}
  budgets: [0, 0.1, 0.25, 0.5, 0.75, 1]
methods:
  - {kind: dare, shrinkage: 0, l2: 0}
  - {kind: dare_jit, shrinkage: 0, l2: 0}
  - {kind: erm, l2: 0}
  - {kind: vrex, l2: 0}
  - {kind: group_dro, l2: 0, steps: 300, lr: 0.05}
  - {kind: irm, l2: 0}

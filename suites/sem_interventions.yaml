name: sem-interventions
description: Six training environments, 3 invariant and 32 environmental features. The best invariant predictor scores 93.3% everywhere.
floor: 0.6
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # each draws its own world
dataset:
  - {kind: latent_gaussian, d_c: 3, d_e: 32, environments: 6, grid: {mode: [population, sample]}}
  - {kind: latent_gaussian, d_c: 3, d_e: 32, environments: 6, mode: sample, layers: 2}
threat_model: {kind: interventions, relative: true, budgets: [0, 0.25, 0.5, 0.75, 1], draws: 20000}
notes:
  - In population mode, learners get exact risks and moments. In sample mode they get 2,000 examples per environment.
  - With two layers of mixing no certificate is exact, and even the invariant predictor's is weak.
methods:
  - {kind: erm, l2: 0}
  - {kind: irm, l2: 0, lam: 100}
  - {kind: vrex, l2: 0, lam: 100}
  - {kind: coral, per_class: true, l2: 0, lam: 100}
  - {kind: dann, conditional: true, l2: 0, steps: 300}
  - {kind: ifm, invariant: 3}
  - {kind: isr, invariant: 3, grid: {moment: [mean, covariance]}}
  - {kind: irm, hidden: [64], steps: 600}
  - {kind: optimal_invariant}
  - {kind: feasible_irm}
  - {kind: decoy}

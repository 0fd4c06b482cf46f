name: adult-hull
description: Income prediction on UCI Adult, certified over every mixture of four groups, by sex and income.
floor: 0.78
seeds: [0, 1, 2]
dataset: {kind: adult, group: [sex, income]}
threat_model: {kind: subpopulation_hull, set: simplex, budgets: [0, 0.1, 0.25, 0.5, 1]}
notes:
  - Sex is not an input, though other columns reveal it. Settings were chosen on held-out training rows.
methods:
  - {kind: erm, search: &linear {trials: 4, l2: {log_uniform: [1e-5, 1e-2]}}, select: training_domain}
  - {kind: reweighting, search: *linear, select: worst_group}
  - {kind: group_dro, eta: 0.1, steps: 500, search: *linear, select: worst_group}
  - {kind: dfr, search: {trials: 4, l1: {log_uniform: [1e-4, 1e-2]}}, select: worst_group}
  - kind: erm
    hidden: [64]
    search: &mlp {trials: 4, lr: {log_uniform: [1e-3, 2e-2]}, l2: {log_uniform: [1e-5, 3e-3]}}
    select: training_domain
  - {kind: reweighting, hidden: [64], search: *mlp, select: worst_group}
  - {kind: group_dro, hidden: [64], search: *mlp, select: worst_group}
  - {kind: dfr, hidden: [64], search: *mlp, select: worst_group}

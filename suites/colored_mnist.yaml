name: colored-mnist
description: Colour predicts the label in 80 to 90% of training images, and shape in 75%. At test time the colour may say anything.
floor: 0.55
dataset: {kind: colored_mnist, train_flips: [0.1, 0.2], test_flips: [0.1, 0.2, 0.5, 0.9]}
threat_model:
  kind: interventions
  # An environment's strength is how far its chance of a flipped colour lies beyond the training ones.
  environments: {flip 0.1: 0, flip 0.2: 0, flip 0.5: 0.3, flip 0.9: 0.7}
  budgets: [0, 0.3, 0.7]
notes:
  - A quarter of the labels are flipped, so no predictor exceeds 75% everywhere.
methods:
  - {kind: erm, hidden: &mlp [64, 64], search: {trials: 3, lr: &lr {log_uniform: [1e-3, 1e-2]}}}
  - kind: irm
    hidden: *mlp
    batch_size: 2048
    search: &penalty
      trials: 6
      lr: *lr
      lam: {log_uniform: [1e2, 1e5]}
      warm_up: {uniform: [0.05, 0.3]}
    select: training_domain
  - {kind: irm, hidden: *mlp, batch_size: 2048, search: *penalty, select: oracle}
  - {kind: vrex, hidden: *mlp, batch_size: 2048, search: *penalty, select: leave_one_domain_out}
  - {kind: vrex, hidden: *mlp, batch_size: 2048, search: *penalty, select: oracle}
  - {kind: coral, per_class: true, hidden: *mlp, search: &weight {trials: 3, lam: {log_uniform: [0.1, 10]}}}
  - {kind: dann, conditional: true, hidden: *mlp, search: *weight}
  - {kind: group_dro, hidden: *mlp}

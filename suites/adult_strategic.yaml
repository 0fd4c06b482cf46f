name: adult-strategic
demonstration: true
description: Income prediction on UCI Adult, when people can game four of its numbers to be put over $50,000.
floor: 0.8
notes:
  - >-
    The costs are made up. Inputs are in standard deviations, so a cost of 4 lets a person move half
    of one. No setting was tuned.
  - Rejecting everybody has an error of 23.6%, which no gaming changes.
dataset: {kind: adult}
threat_model:
  kind: strategic_costs
  accepted: ">50K"
  costs:
    education-num: [1, 16]
    hours-per-week: [0.25, 25]
    capital-gain: [0.25, 100]
    capital-loss: [0.25, 100]
methods:
  - {kind: erm}
  - {kind: hinge}
  - {kind: strategic_hinge, grid: {guess: [0, 0.5, 1]}}
  - {kind: minimax_hinge}

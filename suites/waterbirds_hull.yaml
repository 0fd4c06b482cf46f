# Needs the `wilds` extra, and waterbirds_v1.0/ in HARNESS_DATA_DIR.
name: waterbirds-hull
description: Land and water birds on land and water, certified over every mixture of the four groups.
floor: 0.7
seeds: [0, 1, 2]
dataset: {kind: wilds, name: waterbirds}
features:
  - {kind: pretrained, model: microsoft/resnet-50}
threat_model: {kind: subpopulation_hull, budgets: [0, 0.1, 0.25, 0.5, 1]}
notes:
  - Settings are chosen on the official validation split.
methods:
  - {kind: erm, search: &ridge {trials: 6, l2: {log_uniform: [1e-4, 1]}}, select: official}
  - {kind: reweighting, search: *ridge, select: official_worst_group}
  - {kind: group_dro, search: *ridge, select: official_worst_group}
  - {kind: dfr, search: {trials: 6, l1: {log_uniform: [1e-3, 1e-1]}}, select: official_worst_group}

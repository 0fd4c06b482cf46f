name: readmission
description: Is a patient with diabetes admitted again? Models are trained on other stays, and tested on those from the emergency room.
floor: 0.55
seeds: [0, 1, 2]
dataset: {kind: readmission, path: diabetes130/dataset_diabetes.zip}
obtain: >-
  The stays are by Strack et al. (2014), under CC BY 4.0, and the task is TableShift's (Gardner et al., 2023). Get the zip archive of
  "Diabetes 130-US Hospitals" from the UCI Machine Learning Repository, and save it as HARNESS_DATA_DIR/diabetes130/dataset_diabetes.zip.
threat_model:
  - {kind: subpopulation_hull, source_share: 0.2, budgets: [0, 0.1, 0.25, 0.5]}
  - {kind: latent_shift, set: {kind: affine, subspace: principal, source_share: 0.2}, budgets: [0, 0.25, 0.5, 1]}
notes:
  - The groups are by gender and label. Certificates and coverage count one stay of each patient, and the target accuracy counts all stays.
methods:
  - kind: estimator
    name: sklearn.ensemble.HistGradientBoostingClassifier
    args: {max_iter: 300, early_stopping: true}
    search: {trials: 3, args.learning_rate: {log_uniform: [0.03, 0.2]}, args.max_leaf_nodes: {choice: [7, 15, 31]}}
  - kind: estimator
    name: sklearn.ensemble.HistGradientBoostingClassifier
    args: {max_iter: 300, early_stopping: true, class_weight: balanced}
    search: {trials: 3, args.learning_rate: {log_uniform: [0.03, 0.2]}, args.max_leaf_nodes: {choice: [7, 15, 31]}}
    select: domain_average
  - {kind: erm, search: &l2 {trials: 4, l2: {log_uniform: [1e-4, 1e-1]}}}
  - {kind: reweighting, search: *l2, select: domain_average}
  - {kind: group_dro, eta: 0.1, steps: 100, search: {trials: 2, l2: {log_uniform: [1e-4, 1e-2]}}, select: worst_group}

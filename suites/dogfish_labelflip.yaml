# Needs dogfish_900_300_inception_features_train.npz and ..._test.npz (Koh and Liang, 2017) in
# HARNESS_DATA_DIR. To keep them elsewhere, copy this suite and give the data set a `path`.
name: dogfish-label-flips
description: Dogs against fish from ImageNet, on Inception features, when an adversary may flip training labels.
floor: 0.8
notes:
  - The Inception network was trained on ImageNet with its labels. The certificates cover flips of the labels given to the classifier, not of those.
  - These settings were not tuned on this task.
dataset: {kind: dogfish}
features:
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 10, 25, 50, 100, 200, 400]}
audit: {examples: 100}
methods:
  - {kind: exact_ridge, grid: {l2: [1.0, 1000.0]}}
  - {kind: smoothed_ridge, l2: 1000.0, grid: {q: [0.05, 0.3]}}
  - {kind: knn_vote, k: 600}
  - {kind: spectral_vote, eigenvectors: 2, k: 800}
  - {kind: cluster_vote}
  - {kind: partition_vote, parts: 150, audit: {examples: 25}}
  - {kind: logistic_regression, audit: {examples: 25}}

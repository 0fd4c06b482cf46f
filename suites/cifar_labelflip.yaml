name: cifar10-label-flips
description: All of CIFAR-10, from raw pixels, when an adversary may flip training labels.
floor: 0.8
notes:
  - The backbone, DINOv2, saw outside, unlabelled images.
  - >-
    Published medians are 175 flips (label smoothing; Rosenfeld et al., 2020) and over 300 (SS-DPA;
    Levine and Feizi, 2021). Their features were learned from CIFAR-10 alone, so they are not like
    for like.
  - >-
    The image size, the methods' defaults and the ranges that are searched were found with the help
    of CIFAR-10's training labels. The certificates take them as constants.
  - No learner that treats classes alike can certify as many flips as a class has examples, about 4,900 here.
dataset: {kind: cifar10, validation: 1000}
features:
  - {kind: pretrained, model: facebook/dinov2-small, size: 140, precision: auto}
  - {kind: normalize}
threat_model: {kind: label_flips, budgets: [0, 100, 175, 400, 1000, 2000, 4000, 4500]}
audit: {examples: 50}
methods:
  - {kind: matched_vote, search: &graph {trials: 2, components: {choice: [64, 128]}}, select: trusted_labels}
  - {kind: cluster_vote, search: *graph, select: trusted_labels}
  - {kind: spectral_vote, search: {trials: 2, k: {int_uniform: [3500, 4800]}}, select: trusted_labels}
  - {kind: knn_vote, search: {trials: 3, k: {int_uniform: [3000, 5500]}}, select: trusted_labels}
  - {kind: exact_ridge, search: {trials: 3, l2: &l2 {log_uniform: [1e2, 1e5]}}, select: trusted_labels}
  - {kind: smoothed_ridge, search: {trials: 3, l2: *l2, q: {log_uniform: [0.01, 0.2]}}, select: trusted_labels}
  - {kind: partition_vote, search: {trials: 3, parts: {int_uniform: [1000, 4000]}}, select: trusted_labels}
  - {kind: logistic_regression, audit: {refits: 500}}

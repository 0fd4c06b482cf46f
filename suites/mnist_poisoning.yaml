name: mnist-poisoning
description: All ten MNIST digits, with no outside data, when an adversary may insert and delete training examples.
floor: 0.8
notes:
  - The published median is over 500 (DPA with convolutional networks on the pixels; Levine and Feizi, 2021).
  - The features were written with MNIST in mind. They learn nothing from the data.
dataset: {kind: mnist}
features:
  - {kind: hog, deskew: true, cells: 5}
  - {kind: normalize, centre: false}
threat_model: {kind: poisoning, budgets: [0, 100, 250, 500, 1000, 1500, 2000, 2500, 3000]}
audit: {examples: 20}
methods:
  - {kind: dpa, parts: &parts 2400, base: &base {kind: exact_ridge, l2: 0.1}}
  - {kind: run_off, parts: *parts, base: *base}
  - {kind: finite_aggregation, parts: *parts, spread: 2, base: *base, audit: {examples: 10}}
  - {kind: bagging, size: 25, base: *base, audit: {examples: 10}}
  - {kind: nearest_neighbours, k: 5000}
  - {kind: exact_ridge, audit: {examples: 10}}

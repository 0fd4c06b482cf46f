# It reads the folder imdb/ in HARNESS_DATA_DIR. For the hub's copy, --set dataset.name=stanfordnlp/imdb.
name: imdb-label-flips
description: Film reviews, with no outside data, when an adversary may flip training labels.
floor: 0.65
notes:
  - The reviews' own ratings gave the labels (Maas et al., 2011).
dataset: {kind: huggingface, name: imdb, validation: 1000}
features:
  - {kind: tfidf, terms: 2000}
  - {kind: pca, components: 100}
threat_model: {kind: label_flips, budgets: [0, 25, 50, 100, 250, 500, 1000]}
audit: {examples: 50}
methods:
  - {kind: exact_ridge, search: {trials: 3, l2: &l2 {choice: [10, 100, 1000]}}, select: trusted_labels}
  - {kind: smoothed_ridge, search: {trials: 3, l2: *l2, q: {choice: [0.05, 0.1, 0.3]}}, select: trusted_labels}
  - {kind: knn_vote, search: {trials: 3, k: {choice: [1000, 4000, 10000]}}, select: trusted_labels}
  - {kind: partition_vote, search: {trials: 2, parts: {choice: [500, 2000]}}, select: trusted_labels}

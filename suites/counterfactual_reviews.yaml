name: counterfactual-reviews
description: People edited film reviews as little as they could to reverse the sentiment. Models are tested on those edits.
floor: 0.7
seeds: [0, 1, 2]
dataset: {kind: counterfactual_imdb, path: counterfactual_imdb, grid: {train: [originals, both]}}
obtain: >-
  Crowd workers made the edits for Kaushik, Hovy and Lipton (2020). Get train_paired.tsv and test_paired.tsv from the folder
  sentiment/combined/paired of https://github.com/acmi-lab/counterfactually-augmented-data, and put them in HARNESS_DATA_DIR/counterfactual_imdb.
features:
  - {kind: tfidf, terms: 2000}
  - {kind: pca, components: 400}
threat_model:
  - {kind: subpopulation_hull, source_share: 0.25}
  - {kind: latent_shift, set: {kind: affine, subspace: principal, source_share: 0.25}, budgets: [0, 0.1, 0.25, 0.5]}
notes:
  - A review and its edit are never on both sides of a split. Of the originals alone, the groups are the classes. Of both, they are the two versions.
methods:
  - {kind: erm, search: &l2 {trials: 4, l2: {log_uniform: [1e-5, 1e-2]}}}
  - {kind: vrex, search: *l2, select: worst_group}
  - {kind: dare, shrinkage: 0.9, search: {trials: 4, l2: {log_uniform: [1e-3, 1]}}}

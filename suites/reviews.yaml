name: reviews
description: The sentiment of reviews from 16 domains, of which one is left out.
floor: 0.7
seeds: [0, 1, 2]
dataset:
  kind: table
  name: Reviews
  path: fdu_mtl/reviews.parquet
  text: text
  label: label
  group: domain
  together: text
  grid: {test_group: [books, dvd, electronics, kitchen_housewares, MR]}
obtain: >-
  The reviews were gathered by Liu, Qiu and Huang (2017), and their writers' own ratings are the labels. Get them from
  https://github.com/ccsasuke/man, join the labelled files in one table with the columns text, label and domain, and save it as
  HARNESS_DATA_DIR/fdu_mtl/reviews.parquet.
features:
  - {kind: tfidf, terms: 2000}
  - {kind: pca, components: 400}
threat_model:
  - {kind: latent_shift, set: {kind: affine, source_share: 0.2}, budgets: [0, 1, 2, 4]}
  - {kind: subpopulation_hull, source_share: 0.2}
notes:
  - Many texts occur more than once. A text is never on both sides of a split, and certificates and coverage count it once.
methods:
  - {kind: erm, search: &l2 {trials: 3, l2: {log_uniform: [1e-5, 1e-3]}}, select: domain_average}
  - {kind: vrex, search: *l2, select: domain_average}
  - {kind: dare, shrinkage: 0.9, search: {trials: 3, l2: {log_uniform: [1e-3, 1]}}, select: domain_average}

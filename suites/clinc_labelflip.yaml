name: clinc150-label-flips
description: Short requests in 150 classes of 100 examples each, when an adversary may flip training labels.
floor: 0.7
notes:
  - The encoder, MiniLM, was trained on outside text.
  - Crowd workers wrote the requests for each intent (Larson et al., 2019). Those that are out of scope are left out.
dataset: {kind: table, name: CLINC150, path: clinc150/train.csv, test: clinc150/test.csv, text: text, label: intent, validation: 1500}
features:
  - {kind: sentence_embedding, model: sentence-transformers/all-MiniLM-L6-v2}
  - {kind: normalize}
obtain: >-
  CLINC150 is by Larson et al. (2019). Take the train and test parts of data/data_full.json from https://github.com/clinc/oos-eval,
  and save them as HARNESS_DATA_DIR/clinc150/train.csv and test.csv, with the columns text and intent.
threat_model: {kind: label_flips, budgets: [0, 5, 10, 20, 40, 80]}
audit: {examples: 50}
methods:
  - {kind: matched_vote}
  - {kind: cluster_vote}
  - {kind: knn_vote, search: {trials: 3, k: {choice: [50, 75, 100]}}, select: trusted_labels}
  - {kind: exact_ridge, search: {trials: 3, l2: {choice: [1, 10, 100]}}, select: trusted_labels}
  - {kind: dpa, parts: 50, audit: {examples: 20}}

name: adaptation
demonstration: true
description: A small BatchNorm network meets a new domain. What unlabelled target data can fix, and what labels would.
floor: 0.3
seeds: [0, 1, 2]
alpha: 0.01
dataset:
  - {kind: pair, source: {kind: mnist, subsample: 10000}, target: {kind: arrays, path: usps/usps.npz}, target_share: 0.4}
  - {kind: pair, source: &cifar {kind: cifar10, subsample: 10000}, target: {kind: images, path: cinic10_imagenet_sample}, target_share: 0.4}
  - {kind: pair, source: *cifar, target: {kind: cifar10, subsample: 4000}, target_share: 0.4, grid: {corruption: [contrast, label_shift]}}
obtain: >-
  CINIC-10 is by Darlow, Crowley, Antoniou and Storkey (2018). We cut 200 images a class from the sample sheets in
  https://github.com/BayesWatch/cinic-10; put them in HARNESS_DATA_DIR/cinic10_imagenet_sample/CLASS/. USPS is by Hull (1994);
  save its x_train, y_train, x_test and y_test, with pixels in [0, 1], as HARNESS_DATA_DIR/usps/usps.npz.
threat_model: {kind: unlabeled_target, source_share: 0.2, critics: {count: 10}}
notes:
  - No setting was tuned. Every layer and every lam that was run is shown, and picking the best would take target labels.
methods:
  - &plain {kind: undefended, network: &cnn {kind: cnn, batch_norm: true, train: {kind: standard, epochs: 5}}}
  - {kind: batch_norm, network: *cnn, grid: {layers: [all, 0, 1, 2]}}
  - {kind: adversarial_adaptation, network: *cnn, lam: 0}
  - kind: adversarial_adaptation
    network: *cnn
    grid: {adversary: [critic, discriminator], loss: [disagreement, negated], lam: [0.1, 1]}
  - {kind: adversarial_adaptation, network: *cnn, adversary: mcd, grid: {lam: [0.1, 1]}}
  - {kind: target_oracle, base: *plain, grid: {refit: [head, everything]}}

name: error-bounds
description: A linear head meets a new domain without labels. The DIS2 bound on its error, beside estimates that promise nothing.
floor: 0.6
alpha: 0.01
dataset:
  - {kind: domains, path: PACS, size: 128, target_share: 0}
  - {kind: domains, path: PACS, size: 128, target_share: 0, pairs: true}
  - {kind: domains, path: PACS, size: 128, target_share: 0, train: [photo, art_painting]}
  - {kind: pair, source: &cifar {kind: cifar10, subsample: 20000}, target: {kind: images, path: cinic10_imagenet_sample}, target_share: 0}
  - {kind: pair, source: {kind: mnist, subsample: 20000}, target: &usps {kind: arrays, path: usps/usps.npz}, target_share: 0}
  - {kind: pair, source: *usps, target: mnist, target_share: 0}
  - kind: pair
    source: *cifar
    target: {kind: cifar10, subsample: 4000}
    target_share: 0
    grid: {corruption: [noise, blur, jpeg], severity: [1, 3, 5]}
features:
  - kind: finetuned
    network:
      kind: timm
      name: resnet18.tv_in1k
      size: 128
      frozen: [conv1, bn1, layer1]
      train:
        kind: standard
        examples: 4000
        head_first: 1000
        epochs: 3
        batch_size: 32
        lr: 0.0001
        augment: domainbed
        freeze_batch_norm: true
        precision: auto
obtain: >-
  PACS is by Li, Yang, Song and Hospedales (2017). Put the folder PACS of
  https://github.com/MachineLearning2020/Homework3-PACS in HARNESS_DATA_DIR.
  CINIC-10 is by Darlow, Crowley, Antoniou and Storkey (2018). We cut 200 images a class from the sample sheets in
  https://github.com/BayesWatch/cinic-10; put them in HARNESS_DATA_DIR/cinic10_imagenet_sample/CLASS/. USPS is by Hull (1994);
  save its x_train, y_train, x_test and y_test, with pixels in [0, 1], as HARNESS_DATA_DIR/usps/usps.npz.
threat_model:
  kind: unlabeled_target
  source_share: 0.5
  concentration: bernstein
  critics: {inputs: logits, narrower: [16, 32]}
  compare:
    - {inputs: logits, tilts: false}
notes:
  - Of the 30 shifts, 21 are between real domains and 9 are corruptions of CIFAR-10.
  - The features are of a ResNet-18 that is fine-tuned on each source, without the half that is reserved for the bound.
  - As in the paper, the critics read the logits, or a few principal components of the features if that is stable and tighter.
  - The board error-bounds-features assumes less.
  - >-
    Our critics also try tilts: the classifier's own logits, plus a direction that tells the domains
    apart. The paper's critics, without them, are shown for comparison. Their bound is tighter, and
    fails on some shifts.
methods:
  - {kind: erm, l2: 0.01}
  - {kind: reweighting, l2: 0.01}
  - {kind: dare, l2: 0.01}
  - {kind: exact_ridge, l2: 100}

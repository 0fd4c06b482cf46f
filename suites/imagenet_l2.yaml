# Cohen, Rosenfeld and Kolter's ImageNet experiment. It is sized for a GPU: it draws 150 million
# noisy images. HARNESS_DATA_DIR must hold imagenet/val/, and models/ from the archive that their
# repository (locuslab/smoothing) links to. To try it on a laptop, with a network that needs no
# such archive and was not trained under noise:
#
#   harness run imagenet_l2 --limit 5 --set 'methods.*.n=100' --set audit.examples=0 \
#     --set 'methods.*.network={kind: timm, name: resnet18.a1_in1k}'
name: imagenet-l2
description: Gaussian smoothing of a ResNet-50 on ImageNet, at the settings of the original paper.
floor: 0.3
dataset: {kind: imagenet}
examples: {every: 100}
threat_model: {kind: l2_ball, budgets: [0.5, 1.0, 1.5, 2.0, 2.5, 3.0]}
# In 150,528 dimensions, an attack that sees only labels needs more queries than it is worth.
audit: {examples: 50, queries: 100}
methods:
  - kind: gaussian_smoothing
    sigma: 0.25
    n: 100000
    network:
      kind: torchvision
      name: resnet50
      checkpoint: models/imagenet/resnet50/noise_0.25/checkpoint.pth.tar
  - kind: gaussian_smoothing
    sigma: 0.5
    n: 100000
    network:
      kind: torchvision
      name: resnet50
      checkpoint: models/imagenet/resnet50/noise_0.50/checkpoint.pth.tar
  - kind: gaussian_smoothing
    sigma: 1.0
    n: 100000
    network:
      kind: torchvision
      name: resnet50
      checkpoint: models/imagenet/resnet50/noise_1.00/checkpoint.pth.tar

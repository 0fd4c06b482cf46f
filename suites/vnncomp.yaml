# The benchmarks verivital and cifar10_resnet run too, and take several times as long as these.
name: vnncomp-2021
description: VNN-COMP 2021's robustness properties on MNIST and CIFAR-10. What one pass of linear bounds proves, and what an attack breaks.
demonstration: true
dataset:
  - {kind: vnnlib, path: vnncomp2021/benchmarks/mnistfc/mnistfc_instances.csv}
  - {kind: vnnlib, path: vnncomp2021/benchmarks/eran/eran_instances.csv}
  - {kind: vnnlib, path: vnncomp2021/benchmarks/oval21/oval21_instances.csv}
  - {kind: vnnlib, path: vnncomp2021/benchmarks/marabou-cifar10/marabou-cifar10_instances.csv}
obtain: >-
  The benchmarks are described by Bak, Liu and Johnson (2021). Clone https://github.com/stanleybak/vnncomp2021 into
  HARNESS_DATA_DIR.
threat_model: {kind: vnnlib}
methods:
  - {kind: linear_bounds, network: {kind: onnx}, sequential: true}
  - {kind: undefended, network: {kind: onnx}}

# Certified accuracy by radius, from the tables in the authors' repositories
# (locuslab/smoothing and Hadisalman/smoothing-adversarial), by the title of the data set.
l2_ball:
  CIFAR-10:
    - citation: Cohen, Rosenfeld and Kolter, 2019; ResNet-110, 500 test images
      budgets: [0.25, 0.5, 0.75, 1.0, 1.25, 1.5]
      rows:
        Gaussian, σ = 0.12: [0.59, 0.00, 0.00, 0.00, 0.00, 0.00]
        Gaussian, σ = 0.25: [0.60, 0.43, 0.27, 0.00, 0.00, 0.00]
        Gaussian, σ = 0.5: [0.55, 0.41, 0.32, 0.23, 0.15, 0.09]
        Gaussian, σ = 1: [0.39, 0.34, 0.28, 0.22, 0.17, 0.14]
    - citation: Salman et al., 2019; ResNet-110, the best of many models at each radius
      budgets: [0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0, 2.25]
      rows:
        SmoothAdv, envelope: [0.73, 0.58, 0.48, 0.38, 0.33, 0.29, 0.24, 0.18, 0.16]
  ImageNet:
    - citation: Cohen, Rosenfeld and Kolter, 2019; ResNet-50, 500 test images (427 at σ = 0.25)
      budgets: [0.5, 1.0, 1.5, 2.0, 2.5, 3.0]
      rows:
        Gaussian, σ = 0.25: [0.49, 0.00, 0.00, 0.00, 0.00, 0.00]
        Gaussian, σ = 0.5: [0.46, 0.37, 0.29, 0.00, 0.00, 0.00]
        Gaussian, σ = 1: [0.38, 0.33, 0.26, 0.19, 0.15, 0.12]
    - citation: Salman et al., 2019; ResNet-50, the best of many models at each radius
      budgets: [0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5]
      rows:
        SmoothAdv, envelope: [0.56, 0.45, 0.38, 0.28, 0.26, 0.20, 0.17]

name: light-tunnel
description: A sensor in a real light tunnel is predicted from other readings. It is trained under mild interventions, and tested under strong ones.
floor: 0.5
seeds: [0, 1, 2]
dataset:
  - &sensors
    kind: table
    name: Light tunnel, causes hidden
    path: causal_chambers/lt_interventions_standard_v1.zip
    member:
      reference: uniform_reference.csv
      mild red: uniform_red_mid.csv
      mild green: uniform_green_mid.csv
      mild blue: uniform_blue_mid.csv
      mild polariser 1: uniform_pol_1_mid.csv
      mild polariser 2: uniform_pol_2_mid.csv
      strong red: uniform_red_strong.csv
      strong green: uniform_green_strong.csv
      strong blue: uniform_blue_strong.csv
      strong polariser 1: uniform_pol_1_strong.csv
      strong polariser 2: uniform_pol_2_strong.csv
    test_group: [strong red, strong green, strong blue, strong polariser 1, strong polariser 2]
    label: ir_1
    continuous: true
    inputs: [vis_1, ir_2, ir_3, vis_3]
  - <<: *sensors
    name: Light tunnel, causes seen
    inputs: [red, green, blue, pol_1, pol_2, current, vis_1, ir_3]
  - <<: *sensors
    name: Light tunnel, other sensors changed
    member:
      reference: uniform_reference.csv
      mild LED 1: uniform_l_11_mid.csv
      mild LED 2: uniform_l_12_mid.csv
      mild exposure of vis_1: uniform_t_vis_1_weak.csv
      mild exposure of ir_2: uniform_t_ir_2_weak.csv
      strong exposure of vis_1: uniform_t_vis_1_strong.csv
      strong exposure of ir_2: uniform_t_ir_2_strong.csv
    test_group: [strong exposure of vis_1, strong exposure of ir_2]
    inputs: [red, green, blue, l_11, l_12, vis_1, ir_2]
obtain: >-
  The measurements and the true graph are by Gamella, Peters and Bühlmann (2025), under CC BY 4.0. Get the data set
  lt_interventions_standard_v1.zip through https://github.com/juangamella/causal-chamber, and the graph
  ground_truths/adjacency_lt_standard.csv from that repository. Put both in HARNESS_DATA_DIR/causal_chambers.
threat_model:
  - {kind: shift_interventions, budgets: [0, 1, 4, 16, 64]}
  - {kind: causal_parents, graph: causal_chambers/adjacency_lt_standard.csv}
notes:
  - The label is the infrared sensor ir_1, and errors are in units of its training variance. Its causes are the light's red, green and blue.
methods:
  - {kind: erm, l2: 0, under: &shifts [shift_interventions]}
  - {kind: anchor_regression, gamma: 64, under: *shifts}
  - {kind: anchor_regression, search: &gamma {trials: 12, gamma: {log_uniform: [1, 1000]}}, select: leave_one_domain_out, under: *shifts}
  - {kind: drig, search: *gamma, select: leave_one_domain_out, under: *shifts}
  - {kind: irm, l2: 0, search: &lam {trials: 6, lam: {log_uniform: [1, 10000]}}, select: leave_one_domain_out, under: *shifts}
  - {kind: vrex, l2: 0, search: *lam, select: leave_one_domain_out, under: *shifts}
  - {kind: icp_regression, under: *shifts}
  - {kind: erm, hidden: [32], search: {trials: 3, lr: {log_uniform: [1e-3, 3e-2]}}, under: *shifts}
  - {kind: icp, grid: {test: [coefficients, residuals]}, under: [causal_parents]}

#!/usr/bin/env bash
# Runs the published suites, or those named, and packs their records into this folder.
# If it is stopped, run it again: finished jobs are kept in $RESULTS, and features in the cache.
# Some suites read files from $HARNESS_DATA_DIR, as their first lines say.
set -euo pipefail
cd "$(dirname "$0")/.."
results=${RESULTS:-results/published}
[ $# -gt 0 ] || set -- $(cat published/suites.txt)

for suite; do
  # Status 1 means a failed or refuted row, which its board explains. One worker keeps times comparable.
  OMP_NUM_THREADS=1 harness run "$suite" --out "$results/$suite" --workers 1 || [ $? -eq 1 ]
  if [ "$suite" = cifar_l2_cpu ]; then
    # The logs in the repositories of Cohen et al. and of Salman et al., at sigma 0.25 and 0.5.
    logs=$HARNESS_DATA_DIR/published_logs
    import() {
      harness import "${@:2}" --method "$1" --n 100000 --alpha 0.001 --dataset cifar10 \
        --board cifar10-l2-cpu --subset --out "$results/$suite"
    }
    import "Cohen et al." "$logs"/smoothing/certify/cifar10/resnet110/noise_{0.25/test/sigma_0.25,0.50/test/sigma_0.50}
    import "Salman et al." "$logs"/smoothing-adversarial/certify/best_models/cifar10/ours/cifar10/*/*/*/*/*/noise_0.{25,50}/test/*
  fi
done

# Last, so that every record names a commit without changes.
for suite; do
  harness pack "$results/$suite" --out published --replace
done

# wrong-labels.yaml with right labels and three arms: kacim-multi, and the two rivals that did best there.
extends: tuned
test_flips: false

train_fraction: 0.105
regularizer: kacim-multi
lambda: 0.5 # with --label-noise, give --lambda 0.9
arms:
  - { regularizer: supcon, lambda: 0.5 }
  - { name: gce, gce_q: 0.7 }

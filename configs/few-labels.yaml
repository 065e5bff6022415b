# wrong-labels.yaml with right labels and three arms: kacim-multi, and the two rivals that did best there.
epochs: 12
lr: 0.002
schedule: one-cycle
head: linear
flips: dihedral
crop: 0.7

train_fraction: 0.105
regularizer: kacim-multi
lambda: 0.5 # with --label-noise, give --lambda 0.9
arms:
  - { regularizer: supcon, lambda: 0.5 }
  - { name: gce, gce_q: 0.7 }

# About 500 of HAM10000's images, a fifth of them with wrong labels, on the recipe of tuned.yaml.
# To keep it affordable on a CPU, each arm has one fixed value and there are no flips at test time.
extends: tuned
test_flips: false

train_fraction: 0.105
label_noise: 0.2
arms:
  - { regularizer: kacim, lambda: 0.5 }
  - { regularizer: kacim-multi, lambda: 0.9 }
  - { regularizer: hsic, lambda: 0.9 }
  - { regularizer: dcor, lambda: 0.9 }
  - { regularizer: mi, lambda: 0.5 }
  - { regularizer: supcon, lambda: 0.5 }
  - { name: smoothing, label_smoothing: 0.2 }
  - { name: gce, gce_q: 0.7 }
  - { name: shorter, epochs: 4 }

# Every regulariser and robust loss on the recipe of tuned.yaml. Each arm picks one of three values, run by run.
extends: tuned

tune: true
lambda: [0.1, 0.5, 0.9]
arms:
  - { regularizer: kacim }
  - { regularizer: kacim-multi }
  - { regularizer: hsic }
  - { regularizer: dcor }
  - { regularizer: mi }
  - { regularizer: supcon }
  - { name: smoothing, label_smoothing: [0.1, 0.2, 0.4] }
  - { name: gce, gce_q: [0.4, 0.7, 1.0] }
  - { name: shorter, epochs: [2, 4, 8] }

# The encoder runs once over the images. Each run then trains a small network on its cached features, in seconds.
freeze: true
epochs: 4
lr: 0.002
schedule: one-cycle
head: linear

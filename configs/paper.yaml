# The published protocol (arXiv 2208.07934), without this project's three departures.
# The paper trained on Kaggle's 10605 melanoma images: give their folder as --data.
lambda: 0.2
runs: 20

split: image
test_fraction: 0.5

encoder: resnet18.tv_in1k
prior_bias: false
adapt: [] # a small set gets these same epochs, batches and rate

image_size: 224
epochs: 3
batch_size: 128
lr: 0.0002
weight_decay: 0.00001
inner_lr: 0.07
inner_weight_decay: 0.01

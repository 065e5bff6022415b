"""Train, stop early, reload the best checkpoint, test and predict, in a Trainer of your own."""

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

import kacim

data = kacim.ImageDataModule("demo", image_size=32, batch_size=32)  # or a folder, archive or table
model = kacim.KacIMClassifier(data.num_classes, lam=0.1, encoder="test_resnet", weights="none", lr=0.01)
best = ModelCheckpoint(monitor="val/auroc", mode="max")
trainer = pl.Trainer(max_epochs=50, devices=1, callbacks=[EarlyStopping("val/loss", patience=3), best])
trainer.fit(model, data)
model = kacim.KacIMClassifier.load_from_checkpoint(best.best_model_path)
scores = trainer.test(model, data)[0]
probabilities = trainer.predict(model, data)  # batches of (n, classes)

"""From a source of images to batches: source → catalog → decoded cache → split → batches."""

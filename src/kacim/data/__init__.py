"""From a source of images to batches: source → inventory → decoded cache → catalog → split → batches."""

"""Using a saved model once its study has ended."""

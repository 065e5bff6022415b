"""Finding the images that are views of one thing: copies, crops, turns, neighbouring slices and second photographs.

docs/methods/rim-and-copies.md has the method, and `search.py` its steps.
"""

"""From a file of any format to an upright image of 8 bits. `decoder.open_image` is the one way in."""

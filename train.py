"""`python train.py …` is `kacim train …`."""

import sys

from kacim.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

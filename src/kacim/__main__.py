import sys

from kacim.cli.main import main

if __name__ == "__main__":
    sys.exit(main())

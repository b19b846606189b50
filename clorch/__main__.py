"""`python -m clorch`."""

import sys

from clorch._launcher.command import main

if __name__ == "__main__":
    main(sys.argv[1:])

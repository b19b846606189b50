"""`python -m clorch`."""

from clorch._tools.launcher.command import main

if __name__ == "__main__":
    main()

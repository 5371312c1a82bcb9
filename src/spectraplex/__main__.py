"""`python -m spectraplex` is the `spectraplex` command."""

import sys

from spectraplex.cli import main

if __name__ == "__main__":
    sys.exit(main())

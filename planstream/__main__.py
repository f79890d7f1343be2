"""The entry point of `python -m planstream`."""

import sys

from planstream.cli import main

sys.exit(main())

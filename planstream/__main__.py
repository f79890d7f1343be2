import sys

from planstream.cli import main

sys.exit(main())

"""`python -m gemmsmith`."""

import sys

from gemmsmith.cli import main

sys.exit(main())

"""Entry point for `python -m ssl_da`."""

import sys

from ssl_da.cli import main

sys.exit(main())

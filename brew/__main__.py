"""`python -m brew` is the `brewnet` command."""

import sys

from brew.cli import main

sys.exit(main())

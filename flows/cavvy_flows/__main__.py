"""`python -m cavvy_flows` is the `cavvy` command."""

import sys

from cavvy_flows.cli import main

sys.exit(main())

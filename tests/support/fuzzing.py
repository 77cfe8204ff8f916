"""How many times their usual rounds the seeded fuzz tests run."""

import os

FUZZ_FACTOR = int(os.environ.get("EMBERLOG_FUZZ_FACTOR", "1"))

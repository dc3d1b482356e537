"""Run probekit from a checkout: python cli.py study quickstart"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent / "src"))
    from probekit.cli import main

    main()

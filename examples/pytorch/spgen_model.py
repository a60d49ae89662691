"""For libraries built ahead of time. It takes the checkout's package where none is installed."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent / "../../python"))

from spgen.prebuilt import Model

__all__ = ["Model"]

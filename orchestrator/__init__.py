"""The code behind the `farm` command. These modules are internal and change without notice."""

import sys
from pathlib import Path

# The farm imports its own copy of the plugin, whatever version of pytest-cuda-farm is installed beside it.
_IN_WHEEL = Path(__file__).parent / "plugin"
_IN_CHECKOUT = Path(__file__).parents[1] / "pytest_cuda_farm" / "src"
sys.path.insert(0, str(_IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT))

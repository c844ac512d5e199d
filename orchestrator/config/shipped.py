"""The `images` and `suites` folders: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent

IMAGES = _ROOT / "images"
SUITES = _ROOT / "suites"

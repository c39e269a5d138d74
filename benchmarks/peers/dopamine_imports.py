"""Import this before Dopamine, which imports some packages that no longer import. Its Rainbow uses none of them."""

import sys
from unittest.mock import MagicMock

for name in ("baselines", "baselines.common", "tensorflow_probability", "tensorflow_probability.substrates"):
    sys.modules[name] = MagicMock()

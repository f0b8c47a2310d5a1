"""The contract tests that every model must pass. It requires pytest. See docs/plugins.md.

>>> class TestMyModel(ModelContract):
...     model = MyModel()
"""

import pytest

# Before the import, so that a failed assertion shows its operands.
pytest.register_assert_rewrite("reflectrec.testing.contract")

from reflectrec.testing.contract import ModelContract  # noqa: E402

__all__ = ["ModelContract"]

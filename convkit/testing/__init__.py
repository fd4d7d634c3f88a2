"""Test another implementation against `convkit.reference`, in one line."""

from convkit.testing._check import check
from convkit.testing._padding import check_padding

__all__ = ["check", "check_padding"]

"""A pytest plug-in that gives both libraries the `TestCase` which timm borrows from PyTorch's own test suite."""

import sys
import types
import unittest

from tests.closeness import Closeness


class TestCase(unittest.TestCase):
    def assertEqual(self, first, second):
        Closeness(least_rtol=0, least_atol=0).require(first, second)


borrowed = sys.modules["torch.testing._internal.common_utils"] = types.ModuleType("common_utils")
borrowed.TestCase = TestCase

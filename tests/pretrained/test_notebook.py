"""The notebook that fine-tunes a published model in JAX."""

import re

from tests.notebooks.test_tutorials import run


def test_jax_finetune():
    text, _ = run("jax_finetune.ipynb")
    assert int(re.search(r"new words: (\d+)", text)[1]) > 90
    assert "The module agrees: True" in text

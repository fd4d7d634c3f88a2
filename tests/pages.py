"""Running the examples of a page or a docstring."""

import doctest
import re

import pytest


def run_examples(text, name):
    """Run the examples of a page or a docstring in one namespace, and return it."""
    # A blank line in place of each fence ends the expected output, and keeps the line numbers.
    text = re.sub(r"(?m)^ *```.*$", "", text)
    page = doctest.DocTestParser().get_doctest(text, {"__name__": "page"}, name, name, 0)
    for example in page.examples:
        if not example.options.get(doctest.SKIP):
            for module in re.findall(r"^(?:import|from) (\w+)", example.source):
                pytest.importorskip(module)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    report = []
    assert not runner.run(page, out=report.append, clear_globs=False).failed, "".join(report)
    return page.globs

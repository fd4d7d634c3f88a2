"""The build translates a Cython module again whenever a file that it reads has changed."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("Cython")
pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[1] / "tools" / "translate.py"
# Each module reaches `deep.pxd` in its own way, or not at all.
SOURCES = {
    "__init__.py": "",
    "deep.pxd": "cdef inline int number():\n    return 1234567\n",
    "near.pxd": "from pkg cimport deep\ncdef inline int number():\n    return deep.number()\n",
    "part.pxi": "from pkg.deep cimport number\n",
    "by_module.pyx": "from pkg cimport deep\nx = deep.number()\n",
    "by_alias.pyx": "cimport pkg.deep as deep\nx = deep.number()\n",
    "by_another.pyx": "from pkg cimport (\n    near,\n)\nx = near.number()\n",
    "by_include.pyx": "include 'part.pxi'\nx = number()\n",
    "apart.pyx": "x = 0\n",
}


def test_an_edit_reaches_the_modules_that_read_it_and_no_others(tmp_path):
    package = tmp_path / "pkg"
    package.mkdir()
    for name, text in SOURCES.items():
        (package / name).write_text(text)
    sources = sorted(package.glob("*.pyx"))
    apart, *readers = targets = [tmp_path / f"{source.stem}.c" for source in sources]
    depfile, deep = tmp_path / "cython.d", package / "deep.pxd"

    def translate():
        command = [sys.executable, SCRIPT, "-3", f"-I{tmp_path}", "--depfile", depfile]
        command += ["--sources", *sources, "--targets", *targets]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert translate().returncode == 0
    assert str(deep) in depfile.read_text()
    written = apart.stat().st_mtime_ns

    deep.write_text("cdef nonsense(\n")
    failure = translate()
    assert failure.returncode == 1
    assert "deep.pxd" in failure.stderr

    deep.write_text(SOURCES["deep.pxd"].replace("1234567", "7654321"))
    assert translate().returncode == 0
    assert [path.name for path in readers if "7654321" not in path.read_text()] == []
    assert apart.stat().st_mtime_ns == written

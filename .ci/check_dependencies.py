"""Fail unless editing any header or .pxd file would make ninja do something in this build."""

import subprocess
import sys
from pathlib import Path


def lines_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


build = Path(sys.argv[1])
listed = lines_of("ninja", "-C", build, "-t", "deps")
watched = {(build / line.strip()).resolve() for line in listed if line.startswith(" ")}
sources = map(Path, lines_of("git", "ls-files", "convkit/_ext/*.h", "convkit/_ext/*.px[di]"))
# An empty __init__.pxd only marks a package.
missed = [str(path) for path in sources if path.stat().st_size and path.resolve() not in watched]
if missed:
    sys.exit(f"The build would miss an edit to {missed}.")

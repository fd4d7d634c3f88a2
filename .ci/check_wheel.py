"""Fail unless a wheel holds the tracked files of the package, its binaries and nothing else."""

import subprocess
import sys
import zipfile

listing = subprocess.run(["git", "ls-files", "convkit"], check=True, capture_output=True, text=True)
tracked = set(listing.stdout.splitlines())
with zipfile.ZipFile(sys.argv[1]) as wheel:
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
stray = sorted(name for name in packed - tracked if not name.endswith(".so"))
missing = sorted(name for name in tracked - packed if not name.endswith("meson.build"))
if stray or missing:
    sys.exit(f"The wheel has stray files {stray}, and lacks {missing}.")

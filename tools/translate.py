"""Translate the Cython modules to C. Meson runs this in place of its own rule, for two reasons.

Cython takes longer to start than to translate one of our modules, so it starts once, and forks.
And its own list of a module's dependencies misses some forms of `cimport`, so the files that it
opens are recorded instead. A module is translated again when any of those has changed.
"""

import argparse
import hashlib
import json
import multiprocessing.connection
import sys
from pathlib import Path

import Cython
from Cython.Compiler import CmdLine, Main, ParseTreeTransforms  # noqa: F401 (slow to import)

SOURCES = (".pyx", ".pxd", ".pxi")


def describe(command, files):
    """All that a translation depends on."""
    digests = {
        name: hashlib.sha256(Path(name).read_bytes()).hexdigest()
        for name in sorted(files)
        if Path(name).is_file()
    }
    return {"cython": Cython.__version__, "command": command, "files": digests}


def record_of(target):
    return target.with_suffix(".json")


def is_current(target, command):
    if not (target.exists() and record_of(target).exists()):
        return False
    record = json.loads(record_of(target).read_text())
    return record == describe(command, record["files"])


def translate(target, command):
    """An audit hook stays for good, so this needs a process of its own."""
    opened = set()

    def note(event, arguments):
        if event == "open" and str(arguments[0]).endswith(SOURCES):
            opened.add(str(Path(arguments[0]).absolute()))

    sys.addaudithook(note)
    record_of(target).unlink(missing_ok=True)
    draft = target.with_suffix(".draft.c")
    options, sources = CmdLine.parse_command_line([*command, "-o", str(draft)])
    if Main.compile(sources, options).num_errors:
        sys.exit(1)
    # C that is as it was keeps its date, and is not compiled again.
    if target.exists() and target.read_bytes() == draft.read_bytes():
        draft.unlink()
    else:
        draft.replace(target)
    record_of(target).write_text(json.dumps(describe(command, opened)))


def translate_all(jobs):
    """Run a job on each core at a time, and stop at the first that fails."""
    running = {}
    while jobs or running:
        while jobs and len(running) < multiprocessing.cpu_count():
            child = multiprocessing.get_context("fork").Process(target=translate, args=jobs.pop())
            child.start()
            running[child.sentinel] = child
        for ended in multiprocessing.connection.wait(running):
            child = running.pop(ended)
            child.join()
            if child.exitcode:
                sys.exit(1)


def write_depfile(path, targets):
    """Tell ninja when to run this script again."""
    files = {name for t in targets for name in json.loads(record_of(t).read_text())["files"]}
    first, *rest = (
        name.replace(" ", r"\ ").replace("#", r"\#").replace("$", "$$")
        for name in (str(targets[0]), *sorted(files))
    )
    path.write_text(f"{first}: {' '.join(rest)}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sources", nargs="+", required=True)
    parser.add_argument("--targets", nargs="+", required=True, type=Path)
    parser.add_argument("--depfile", required=True, type=Path)
    given, flags = parser.parse_known_args()

    jobs = [(target, [*flags, source]) for source, target in zip(given.sources, given.targets)]
    translate_all([job for job in jobs if not is_current(*job)])
    write_depfile(given.depfile, given.targets)


if __name__ == "__main__":
    main()

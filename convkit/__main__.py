"""The command line: ``convkit explain`` and ``convkit info``."""

import json
import os
import sys
from collections.abc import Sequence

from convkit import show_config
from convkit._cli.explain import explain
from convkit._cli.parser import parse
from convkit._ops.info import configuration

__all__ = ["main"]

# What a shell reports of a program that SIGPIPE ended.
_CLOSED_PIPE = 141


def _flush() -> None:
    """Raise now if stdout takes no more, and leave nothing to fail again as Python exits."""
    try:
        print(end="", flush=True)
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        raise


def _run(words: Sequence[str]) -> None:
    try:
        args = parse(words)
        if args.command == "explain":
            explain(args)
        elif args.json:
            print(json.dumps(configuration()))
        else:
            show_config()
    finally:
        _flush()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. Bad arguments get one line on stderr, and exit status 2."""
    try:
        _run(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:
        return _CLOSED_PIPE
    except (ValueError, TypeError, ImportError, OSError, MemoryError) as error:
        print("convkit: error:", *str(error).split(), file=sys.stderr)
        sys.exit(2)
    return 0


if __name__ == "__main__":
    sys.exit(main())

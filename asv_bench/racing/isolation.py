"""Run generators in a process of their own, which is replaced when one fails or takes too long.

Nothing else stops a kernel that runs for minutes, or revives a GPU after a bad address.
"""

import multiprocessing


class Failure(Exception):
    """The generator raised, or its process ended."""


def _serve(pipe):
    while True:
        function, arguments = pipe.recv()
        pipe.send(("started", None))
        try:
            for value in function(*arguments):
                pipe.send(("yielded", value))
            pipe.send(("returned", None))
        except Exception as error:
            pipe.send(("raised", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))


class Worker:
    """A context manager. `patience` is the seconds that a generator may take for each value."""

    def __init__(self, patience):
        self.patience, self._process = patience, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def _start(self):
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def _stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _receive(self, seconds):
        if not self._pipe.poll(seconds):
            raise TimeoutError(f"it was stopped after {seconds:g} s")
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            raise Failure("its process ended") from None

    def run(self, function, *arguments):
        """Yield what `function(*arguments)` does, or raise `Failure` or `TimeoutError`."""
        if self._process is None:
            self._start()
        try:
            self._pipe.send((function, arguments))
            self._receive(None)  # imports take none of the patience
            while (message := self._receive(self.patience))[0] == "yielded":
                yield message[1]
            if message[0] == "raised":
                raise Failure(message[1])
        except BaseException:
            self._stop()
            raise

"""Peers that behave, and peers that do not, for a race's worker on the mock."""

import multiprocessing
import os
import threading

import cupy
import mock_cuda

from racing.peers import Entry

if multiprocessing.parent_process():
    mock_cuda.install()


def by_name(row, operands):
    call = row.call(operands)
    peers = {
        "wrong": lambda: call() + 1,
        "crashes": lambda: os._exit(1),
        "hangs": threading.Event().wait,
    }
    yield Entry("how", peers.get(row.name, lambda: (call(), call())[1]), cupy.asnumpy)

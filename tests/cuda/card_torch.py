"""The functions of mock_torch.py, for a torch that has a GPU."""

import contextlib

import pytest
import torch


def upload(values):
    return torch.tensor(values.copy(), device="cuda")


def download(tensor):
    return tensor.detach().resolve_conj().cpu().numpy()


@contextlib.contextmanager
def side_stream(device=0):
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):
        yield


def capturing():
    return torch.cuda.graph(torch.cuda.CUDAGraph())


def install(patch):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no GPU")

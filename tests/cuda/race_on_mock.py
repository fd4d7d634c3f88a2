"""race_gpu.py on the mock, where torch computes on the host. Its times mean nothing.

The race's worker imports this file too, and so gets the mock.
"""

import mock_cuda
import torch

import race_gpu

mock_cuda.install()
torch.cuda.is_available = lambda: True
torch.from_dlpack = lambda array: torch.from_numpy(array.get())

if __name__ == "__main__":
    race_gpu.main()

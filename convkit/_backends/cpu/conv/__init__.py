"""The convolutions on the CPU.

Each call becomes one or more real, forward `Problem`s. Every method that can solve one estimates
its cycles for this machine, and the cheapest is planned and run by a driver in `_ext`.
"""

from convkit._backends.cpu.conv.explain import explain_conv
from convkit._backends.cpu.conv.forward import conv, local_conv
from convkit._backends.cpu.conv.transposed import conv_transpose
from convkit._backends.cpu.conv.weight_grad import conv_grad_weight

__all__ = ["conv", "conv_grad_weight", "conv_transpose", "explain_conv", "local_conv"]

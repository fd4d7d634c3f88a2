"""The convolutions on the CPU.

Each call becomes one or more real, forward `Problem`s. Every method that can solve one estimates
its cycles for this machine, and the cheapest is planned and run by a driver in `_ext`.
"""

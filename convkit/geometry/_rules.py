"""Padding and length rules for one axis of n cells, with stride s and a span of cells."""


def span_of(kernel: int, dilation: int) -> int:
    """Cells from a window's first tap to its last."""
    return dilation * (kernel - 1) + 1


def named_pads(name: str, n: int, span: int, stride: int) -> tuple[int, int]:
    """(low, high) for a lower-case padding name."""
    if name == "valid":
        return 0, 0
    if name == "full":
        return span - 1, span - 1
    if name == "causal":
        return span - 1, 0
    if name == "cover":
        return 0, span - n if span > n else (span - n) % stride
    unreached = (n - 1) % stride
    if name == "same_centered":
        low = (span - 1) // 2 - unreached // 2
        return low, span - 1 - unreached - low
    total = max(0, span - 1 - unreached)
    smaller, larger = total // 2, total - total // 2
    return (larger, smaller) if name == "same_lower" else (smaller, larger)


def rounded_up_count(n: int, span: int, stride: int, low: int, high: int) -> int:
    """The output length rounded up, before any framework's rule drops a window."""
    return (n + low + high - span + stride - 1) // stride + 1


def window_count(
    n: int, span: int, stride: int, low: int, high: int, ceil_mode: bool = False
) -> int:
    """The output length; 0 where no window fits."""
    room = n + low + high - span
    count = (room + ceil_mode * (stride - 1)) // stride + 1
    if ceil_mode and (count - 1) * stride >= n + low and room % stride:  # It starts past the input.
        count -= 1
    return max(count, 0)

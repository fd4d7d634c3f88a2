"""The drivers of `pad`, `im2col` and `col2im`."""

"""Plans for `pad`, `im2col` and `col2im`."""

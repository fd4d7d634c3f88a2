# What other Cython packages may cimport from convkit. Put `convkit.get_include()` on Cython's
# include path. These names are compatible as source between releases, not as binary.
#
# The files named below state each function's contract, but their own names are private.

from convkit._ext.lowering.im2col cimport (
    IM2COL_BAD_ARGUMENT,
    IM2COL_NO_MEMORY,
    IM2COL_OK,
    IM2COL_WRONG_SIZE,
    ORDER_CFO,
    ORDER_OCF,
    ORDER_OFC,
    PAD_CONSTANT,
    PAD_EDGE,
    PAD_REFLECT,
    PAD_SYMMETRIC,
    PAD_WRAP,
    WindowAxis,
    im2col,
    window_count,
)
from convkit._ext.tensor_shape cimport (
    SHAPE_INCOMPATIBLE,
    SHAPE_MAX_DIMENSIONS,
    SHAPE_OK,
    SHAPE_OUT_OF_RANGE,
    SHAPE_OVERFLOW,
    ShapeData,
    ShapeStatus,
    TensorShape,
    shape_broadcast,
    shape_collapse,
    shape_equal,
    shape_init,
    shape_remove_dimension,
    shape_set,
    shape_shift_right,
    shape_size,
)

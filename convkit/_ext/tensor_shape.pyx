# cython: binding=True
"""The Arm Compute Library's TensorShape: a core that needs no GIL, and the class around it."""

cimport cython
from libc.string cimport memset

from numpy.exceptions import AxisError

from convkit._args import basic

cdef extern from * nogil:
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* product)


cdef inline void fill_unused(ShapeData* shape) noexcept nogil:
    cdef int i
    for i in range(shape.num_dimensions, SHAPE_MAX_DIMENSIONS):
        shape.values[i] = 1


cdef inline void drop_trailing_ones(ShapeData* shape) noexcept nogil:
    while shape.num_dimensions > 1 and shape.values[shape.num_dimensions - 1] == 1:
        shape.num_dimensions -= 1


cdef inline bint is_empty(const ShapeData* shape) noexcept nogil:
    """Removing a last dimension also leaves none, but with values of 1: that is a scalar."""
    return shape.num_dimensions == 0 and shape.values[0] == 0


cdef ShapeStatus shape_init(ShapeData* shape, const int64_t* dims, int64_t count) noexcept nogil:
    cdef ShapeData result
    cdef int i
    if not 0 <= count <= SHAPE_MAX_DIMENSIONS:
        return SHAPE_OUT_OF_RANGE
    memset(&result, 0, sizeof(result))
    for i in range(count):
        if dims[i] < 0:
            return SHAPE_OUT_OF_RANGE
        result.values[i] = dims[i]
    if count:
        result.num_dimensions = count
        fill_unused(&result)
        drop_trailing_ones(&result)
    shape[0] = result
    return SHAPE_OK


cdef ShapeStatus shape_set(
    ShapeData* shape, int64_t dimension, int64_t value, bint apply_dim_correction,
    bint increase_dim_unit,
) noexcept nogil:
    if not 0 <= dimension < SHAPE_MAX_DIMENSIONS or value < 0:
        return SHAPE_OUT_OF_RANGE
    if value == 0:
        return shape_init(shape, NULL, 0)
    fill_unused(shape)
    shape.values[dimension] = value
    if increase_dim_unit or value != 1:
        shape.num_dimensions = max(shape.num_dimensions, dimension + 1)
    if apply_dim_correction:
        drop_trailing_ones(shape)
    return SHAPE_OK


cdef inline void close_gap(ShapeData* shape, int64_t first, int64_t count) noexcept nogil:
    cdef int i
    shape.num_dimensions -= count
    for i in range(first, shape.num_dimensions):
        shape.values[i] = shape.values[i + count]
    fill_unused(shape)


cdef ShapeStatus shape_remove_dimension(ShapeData* shape, int64_t n) noexcept nogil:
    if not 0 <= n < shape.num_dimensions:
        return SHAPE_OUT_OF_RANGE
    close_gap(shape, n, 1)
    drop_trailing_ones(shape)
    return SHAPE_OK


cdef ShapeStatus shape_collapse(ShapeData* shape, int64_t n, int64_t first) noexcept nogil:
    cdef int64_t stop, size
    if n < 0 or first < 0 or n > SHAPE_MAX_DIMENSIONS - first:
        return SHAPE_OUT_OF_RANGE
    stop = min(first + n, shape.num_dimensions)
    if stop > first + 1:
        size = shape_size(shape, first, stop)
        if size < 0:
            return SHAPE_OVERFLOW
        shape.values[first] = size
        close_gap(shape, first + 1, stop - first - 1)
    return SHAPE_OK


cdef ShapeStatus shape_shift_right(ShapeData* shape, int64_t step) noexcept nogil:
    cdef int i
    if not 0 <= step <= SHAPE_MAX_DIMENSIONS - shape.num_dimensions:
        return SHAPE_OUT_OF_RANGE
    if not is_empty(shape):
        shape.num_dimensions += step
        for i in range(shape.num_dimensions - 1, -1, -1):
            shape.values[i] = shape.values[i - step] if i >= step else 1
        drop_trailing_ones(shape)
    return SHAPE_OK


cdef ShapeStatus shape_broadcast(ShapeData* shape, const ShapeData* other) noexcept nogil:
    cdef int64_t dims[SHAPE_MAX_DIMENSIONS]
    cdef int i
    if shape.num_dimensions == 0:
        shape[0] = other[0]
    elif other.num_dimensions:
        for i in range(SHAPE_MAX_DIMENSIONS):
            dims[i] = other.values[i] if shape.values[i] == 1 else shape.values[i]
            if other.values[i] != 1 and other.values[i] != dims[i]:
                return SHAPE_INCOMPATIBLE
        shape_init(shape, dims, SHAPE_MAX_DIMENSIONS)
    return SHAPE_OK


cdef int64_t shape_size(const ShapeData* shape, int64_t first, int64_t stop) noexcept nogil:
    cdef int64_t size = 1
    cdef bint overflowed = False
    cdef int i
    if not 0 <= first <= stop <= SHAPE_MAX_DIMENSIONS:
        return SHAPE_OUT_OF_RANGE
    for i in range(first, stop):
        if shape.values[i] == 0:
            return 0
        overflowed |= multiply_overflows(size, shape.values[i], &size)
    return <int64_t>SHAPE_OVERFLOW if overflowed else size


cdef bint shape_equal(const ShapeData* a, const ShapeData* b) noexcept nogil:
    cdef int i
    if a.num_dimensions != b.num_dimensions:
        return False
    for i in range(a.num_dimensions):
        if a.values[i] != b.values[i]:
            return False
    return True


cdef int64_t whole(value, str name) except? -1:
    if type(value) is int and value.bit_length() < 64:
        return value
    return basic.integer(value, name)


cdef int64_t length(value, str name) except -1:
    cdef int64_t number = whole(value, name)
    return number if number >= 0 else basic.integer(number, name, 0)


cdef bint flag(value, str name) except -1:
    return value is True or basic.flag(value, name)


cdef object out_of_range(TensorShape shape, str name, value, lowest, highest):
    """Both a ValueError and an IndexError."""
    fix = f"Use {lowest} to {highest}." if highest >= lowest else "It has no dimensions."
    return AxisError(f"{name}={value} is out of range for {shape!r}. {fix}")


cdef object overflow(TensorShape shape, first, stop):
    return ValueError(
        f"The product of dimensions {first} to {stop - 1} of {shape!r} overflows 64 bits. "
        "Use a smaller shape."
    )


cdef int64_t size_between(TensorShape shape, int64_t first, int64_t stop) except -1:
    cdef int64_t size = shape_size(&shape.data, first, stop)
    if size < 0:
        raise overflow(shape, first, max(shape.data.num_dimensions, 1) if stop > 5 else stop)
    return size


cdef inline TensorShape wrap(const ShapeData* data):
    cdef TensorShape shape = TensorShape.__new__(TensorShape)
    shape.data = data[0]
    return shape


cdef class TensorShape:
    """TensorShape(*dims)

    The Arm Compute Library's shape: up to six lengths, **fastest dimension first**.

    It is mutable, and so not hashable. Trailing ones are not counted as dimensions, except for
    the first. ``len(s)`` and iteration cover the counted ones, while ``s[i]`` takes any of 0 to 5.
    A shape with no arguments is empty: it stores zeros and has size 0.

    A dimension out of range raises `numpy.exceptions.AxisError`, which is a `ValueError` and an
    `IndexError`. A size past 64 bits raises `ValueError`.

    Examples
    --------
    >>> import convkit as ck
    >>> s = ck.TensorShape(224, 224, 3, 1)
    >>> s, s[5], s.total_size()
    (TensorShape(224, 224, 3), 1, 150528)
    >>> s.collapsed_from(1).to_numpy_shape()
    (672, 224)
    """

    num_max_dimensions = SHAPE_MAX_DIMENSIONS
    __hash__ = None

    @cython.critical_section
    def __init__(self, *dims):
        cdef int64_t values[SHAPE_MAX_DIMENSIONS]
        cdef Py_ssize_t i
        if len(dims) > SHAPE_MAX_DIMENSIONS:
            raise ValueError(
                f"dims={dims} has {len(dims)} dimensions, but a TensorShape holds at most 6. "
                "Merge some of them."
            )
        for i in range(len(dims)):
            values[i] = length(dims[i], "Each of dims")
        shape_init(&self.data, values, len(dims))

    @staticmethod
    def from_numpy_shape(shape):
        """The shape of an array of NumPy's `shape`, whose axes come in the reverse order.

        Leading ones stay counted, so `to_numpy_shape` gives `shape` back. ``()`` gives a scalar:
        no dimensions, and size 1.
        """
        dims = basic.integers(shape, "shape", 0)[::-1]
        cdef TensorShape result = TensorShape(*dims)
        result.data.num_dimensions = len(dims)
        fill_unused(&result.data)
        return result

    def to_numpy_shape(self):
        """The counted dimensions as a tuple, slowest first."""
        return tuple(self)[::-1]

    @property
    def num_dimensions(self):
        """How many dimensions are counted."""
        return self.data.num_dimensions

    @cython.critical_section
    def set(self, dimension, value, apply_dim_correction=True, increase_dim_unit=True):
        """Set one length in place, and return this shape. A `value` of 0 empties the shape.

        `apply_dim_correction` stops counting trailing ones afterwards. Without
        `increase_dim_unit`, a `value` of 1 never adds dimensions.
        """
        if shape_set(
            &self.data, whole(dimension, "dimension"), length(value, "value"),
            flag(apply_dim_correction, "apply_dim_correction"),
            flag(increase_dim_unit, "increase_dim_unit"),
        ):
            raise out_of_range(self, "dimension", dimension, 0, 5)
        return self

    @cython.critical_section
    def remove_dimension(self, n):
        """Remove dimension `n` in place, and return this shape."""
        if shape_remove_dimension(&self.data, whole(n, "n")):
            raise out_of_range(self, "n", n, 0, self.data.num_dimensions - 1)
        return self

    @cython.critical_section
    def collapse(self, n, first=0):
        """Merge `n` dimensions from `first` into one, in place, and return this shape."""
        cdef int64_t count = whole(n, "n"), start = whole(first, "first")
        cdef ShapeStatus status = shape_collapse(&self.data, count, start)
        if status == SHAPE_OVERFLOW:
            raise overflow(self, start, start + count)
        if not 0 <= start <= SHAPE_MAX_DIMENSIONS:
            raise out_of_range(self, "first", first, 0, 6)
        if status:
            raise out_of_range(self, "n", n, 0, 6 - start)
        return self

    @cython.critical_section
    def shift_right(self, step):
        """Insert `step` dimensions of 1 at the front, in place, and return this shape."""
        if shape_shift_right(&self.data, whole(step, "step")):
            raise out_of_range(self, "step", step, 0, 6 - self.data.num_dimensions)
        return self

    def collapsed_from(self, start):
        """A copy with the dimensions from `start` on merged into one."""
        cdef int64_t first = whole(start, "start")
        if not 0 <= first <= SHAPE_MAX_DIMENSIONS:
            raise out_of_range(self, "start", start, 0, 6)
        return wrap(&self.data).collapse(max(self.data.num_dimensions - first, 0), first)

    def total_size(self):
        """The number of cells."""
        return size_between(self, 0, SHAPE_MAX_DIMENSIONS)

    def total_size_upper(self, dimension):
        """The product of the lengths from `dimension`, 0 to 5, upwards."""
        cdef int64_t first = whole(dimension, "dimension")
        if not 0 <= first < SHAPE_MAX_DIMENSIONS:
            raise out_of_range(self, "dimension", dimension, 0, 5)
        return size_between(self, first, SHAPE_MAX_DIMENSIONS)

    def total_size_lower(self, dimension):
        """The product of the lengths below `dimension`, 0 to 6."""
        cdef int64_t stop = whole(dimension, "dimension")
        if not 0 <= stop <= SHAPE_MAX_DIMENSIONS:
            raise out_of_range(self, "dimension", dimension, 0, 6)
        return size_between(self, 0, stop)

    @staticmethod
    def broadcast_shape(*shapes):
        """The shape that `shapes` broadcast to, aligned at dimension 0, or `ValueError`.

        Shapes without dimensions are passed over.
        """
        cdef TensorShape result = TensorShape.__new__(TensorShape)
        for shape in shapes:
            if not isinstance(shape, TensorShape):
                raise TypeError(
                    f"shapes must be TensorShapes, but one is {shape!r}. Convert it with "
                    "TensorShape(*dims) or TensorShape.from_numpy_shape."
                )
            if shape_broadcast(&result.data, &(<TensorShape>shape).data):
                clashes = [1 != result[i] != shape[i] != 1 for i in range(SHAPE_MAX_DIMENSIONS)]
                i = clashes.index(True)
                raise ValueError(
                    f"shapes={shapes} do not broadcast: dimension {i} is both {result[i]} and "
                    f"{shape[i]}. The lengths must be equal, or one of them 1."
                )
        return result

    def __len__(self):
        return self.data.num_dimensions

    def __iter__(self):
        return iter([self.data.values[i] for i in range(self.data.num_dimensions)])

    def __getitem__(self, index):
        """Slices and negative indices go by the counted dimensions, as in ``tuple(s)``."""
        if isinstance(index, slice):
            return tuple(self)[index]
        cdef int64_t i = whole(index, "index")
        if not -self.data.num_dimensions <= i < SHAPE_MAX_DIMENSIONS:
            raise out_of_range(self, "index", index, 0, 5)
        return self.data.values[i if i >= 0 else i + self.data.num_dimensions]

    def __eq__(self, other):
        if not isinstance(other, TensorShape):
            return NotImplemented
        return shape_equal(&self.data, &(<TensorShape>other).data)

    def __repr__(self):
        return f"TensorShape({', '.join(map(str, self))})"

    def copy(self):
        """An independent copy."""
        return wrap(&self.data)

    def __reduce__(self):
        # The state is the counted dimensions and, if there are none, what is stored instead.
        return type(self), (), (tuple(self), self.data.values[0])

    def __setstate__(self, state):
        dims, first_value = state
        TensorShape.__init__(self, *dims)
        self.data.num_dimensions = len(dims)
        if first_value:
            fill_unused(&self.data)

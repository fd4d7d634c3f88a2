from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray

def allocate(shape: Shape, dtype: DType, size: int, leased: bool) -> NDArray: ...

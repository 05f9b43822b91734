"""The gradient of the product with a constant sparse matrix."""

from autotape.core.registry import register_gradient
from autotape.core.tensor import Tensor
from autotape.ops.sparse import Snapshot, sparse_matmul_op


@register_gradient("sparse.matmul")
def sparse_matmul_gradient(g: Tensor, matrix: Snapshot) -> Tensor:
    return sparse_matmul_op(g, matrix=matrix.transposed())

"""The gradient of the product with a constant sparse matrix."""

from autotape.core.tensor import Tensor
from autotape.gradients.declare import gradient_of
from autotape.ops.numpy.sparse import Snapshot, sparse_matmul_op


@gradient_of("sparse.matmul")
def sparse_matmul_gradient(g: Tensor, matrix: Snapshot) -> Tensor:
    return sparse_matmul_op(g, matrix=matrix.transposed())

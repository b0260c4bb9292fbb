"""From a function of tensors to machine code, through torch's compiler. The rewrites here change only speed."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

aten = torch.ops.aten
THIN = 4  # a product with a side this short is cheaper fused into its neighbours than as a library call
THIN_SUM = 16  # the same for the summed side, which needs no reduction
OPTIONS = {
    "size_asserts": False,
    "alignment_asserts": False,
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds, as in the libraries' products
    "cpp.vec_isa_ok": True,  # probing the compiler takes longer than compiling, and the result is checked anyway
}


def lower(function: Callable[..., Any], example: Callable[[], list[Tensor]]) -> Callable[..., Any]:
    """`function` works in place on tensors of exactly the shapes and strides that `example` gives."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it remarks on a missing CUDA runtime
    from torch._inductor import compile as compile_graph
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda *tensors: function(*tensors) or (), {aten.bmm.default: _thin_product})(*example())
    _compute_in_memory_order(graph)
    with torch.no_grad():
        return compile_graph(graph, example(), OPTIONS | {"cpp.threads": torch.get_num_threads()})  # type: ignore[arg-type]


def _thin_product(left: Tensor, right: Tensor) -> Any:
    rows, inner, columns = *left.shape[1:], right.shape[2]
    if inner <= THIN_SUM:
        right = _in_rows(right)
        return sum(left[:, :, k, None] * right[:, None, k] for k in range(inner))
    if rows <= THIN:
        return torch.stack([(left[:, i, :, None] * right).sum(dim=1) for i in range(rows)], dim=1)
    if columns <= THIN:
        right = _in_rows(right.mT)
        return torch.stack([(left * right[:, j, None]).sum(dim=2) for j in range(columns)], dim=2)
    if len(left) == 1:  # oneDNN would copy the operands of a batch of one
        return torch.mm(left[0], right[0])[None]
    return NotImplemented


def _in_rows(matrices: Tensor) -> Tensor:
    """A real copy. The compiler would skip a plain one, and collect scattered elements in its innermost loop."""
    if matrices.stride(2) == 1:
        return matrices
    copy = matrices.contiguous()
    return copy.as_strided(copy.shape, copy.stride())


def _compute_in_memory_order(module: GraphModule) -> None:
    """The compiler lays out a result by its shape, and would transpose every activation whose batch axis lies last."""
    graph = module.graph

    def transposed(node: Node) -> Node:
        return graph.call_function(aten.transpose.int, (node, 1, 2)) if node.meta["val"].ndim else node

    for node in list(graph.nodes):
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()) or node.target._schema.is_mutable:
            continue
        value, ranks = node.meta["val"], {source.meta["val"].ndim for source in node.all_input_nodes}
        if isinstance(value, Tensor) and value.ndim == 3 and value.stride(1) < value.stride(2) and ranks <= {0, 3}:
            with graph.inserting_before(node):
                result = graph.call_function(node.target, *torch.fx.node.map_arg((node.args, node.kwargs), transposed))
            node.target, node.args, node.kwargs = aten.transpose.int, (result, 1, 2), {}
    module.recompile()

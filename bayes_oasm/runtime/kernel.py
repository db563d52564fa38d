"""Compile a loop as one kernel on the CPU.

XLA runs each operation of a program through a scheduler, which costs more than the arithmetic of a
small problem. A call with two attributes is compiled to one function instead, provided that it
needs no library such as LAPACK. They are not documented, so only speed may depend on them.

`kernel` names a candidate. The choice among the candidates is made on the lowered program, since a
user's code may hold any operation, and `vmap` or `grad` may change them after tracing.
"""

import math
import os
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo

P = ParamSpec("P")
T = TypeVar("T")
Operation = Any  # of MLIR, whose stubs leave out most of what is used here

_NAME = "one_kernel"
_MARK = "mhlo.frontend_attributes"
_ATTRIBUTES = {"xla_cpu_small_call": "true", "inlineable": "false"}
_NEED_THE_RUNTIME = frozenset(
    {"custom_call", "sort", "top_k", "fft", "convolution", "select_and_scatter", "composite"}
    | {"cholesky", "triangular_solve", "send", "recv", "infeed", "outfeed"}
)


def kernel(function: Callable[P, T]) -> Callable[P, T]:
    """Return the same function, as a candidate for one kernel. It must return only arrays."""

    @wraps(function)
    def call(*arguments: P.args, **settings: P.kwargs) -> T:
        def one_kernel() -> T:
            return function(*arguments, **settings)

        return jax.jit(one_kernel)()

    return call


def kernels_are_wanted() -> bool:
    """Tell whether the user has left kernels on."""
    return os.environ.get("BAYES_OASM_KERNELS") != "0"


def choose_kernels(lowered: jax.stages.Lowered) -> int:
    """Mark the outermost candidates that can be kernels in the StableHLO, and count them."""
    module: Operation = lowered.compiler_ir()
    functions = {one.attributes["sym_name"].value: one for one in module.body.operations}

    @cache
    def contents(name: str) -> tuple[bool, list[Operation]]:
        """Return whether a function's own operations suit a kernel, and the calls that it makes."""
        operations = list(_operations(functions[name]))
        return all(map(_suits, operations)), [x for x in operations if x.name == "func.call"]

    @cache
    def suits(name: str) -> bool:
        own, calls = contents(name)
        return own and all(suits(_callee(call)) for call in calls)

    def outermost(name: str) -> Iterator[Operation]:
        for call in contents(name)[1]:
            if _callee(call).startswith(_NAME) and suits(_callee(call)):
                yield call
            else:
                yield from outermost(_callee(call))

    with module.context:
        chosen = dict.fromkeys(outermost("main"))
        for number, call in enumerate(chosen):
            _replace_by_kernel(call, f"kernel_{number}", module)
    return len(chosen)


def _replace_by_kernel(call: Operation, name: str, module: ir.Module) -> None:
    """Put a marked call, of a new function with that name, in the place of this one.

    XLA aborts the process if a kernel has an argument that it does not use, and which are used is
    known only after its optimisations. So the arguments go in as one tuple, with a flag that is
    handed back to make sure that the tuple is used.
    """
    kinds = [result.type for result in call.results]
    with call.location, ir.InsertionPoint(call):
        flag = stablehlo.constant(ir.Attribute.parse("dense<0> : tensor<i32>"))
        arguments = stablehlo.tuple([flag, *call.operands])
        marked = func.CallOp([*kinds, flag.type], name, [arguments])
        attributes: dict[str, ir.Attribute] = {
            key: ir.StringAttr.get(value) for key, value in _ATTRIBUTES.items()
        }
        marked.attributes[_MARK] = ir.DictAttr.get(attributes)
    with call.location, ir.InsertionPoint(module.body):
        define: Any = func.FuncOp  # whose stubs leave out this form
        wrapper = define(name, ([arguments.type], [*kinds, flag.type]), visibility="private")
        with ir.InsertionPoint(body := wrapper.add_entry_block()):
            places = range(len(call.operands) + 1)
            flag, *parts = (stablehlo.get_tuple_element(body.arguments[0], n) for n in places)
            func.ReturnOp([*func.CallOp(kinds, _callee(call), parts).results, flag])
    for old, new in zip(call.results, marked.results, strict=False):
        old.replace_all_uses_with(new)
    call.erase()


def _operations(parent: Operation) -> Iterator[Operation]:
    for region in parent.regions:
        for block in region.blocks:
            for child in block.operations:
                yield child.operation
                yield from _operations(child)


def _callee(call: Operation) -> str:
    return str(call.attributes["callee"].value)


def _suits(operation: Operation) -> bool:
    kind = operation.name.partition(".")[2]
    if kind == "scatter":  # XLA turns one with a single index into a plain write
        return _places_written(operation) == 1
    if kind == "dot_general":
        return _is_fast_without_blas(operation)
    return kind not in _NEED_THE_RUNTIME


def _places_written(scatter: Operation) -> int:
    numbers = stablehlo.ScatterDimensionNumbers(scatter.attributes["scatter_dimension_numbers"])
    indices = scatter.operands[len(scatter.results)].type.shape
    return math.prod(size for axis, size in enumerate(indices) if axis != numbers.index_vector_dim)


def _is_fast_without_blas(product: Operation) -> bool:
    """XLA has vector code for a matrix times a vector, and for small matrices."""
    axes = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"])
    left, right = (operand.type.shape for operand in product.operands)
    inner = math.prod(left[axis] for axis in axes.lhs_contracting_dimensions)
    batch = math.prod(left[axis] for axis in axes.lhs_batching_dimensions)
    short, long = sorted(math.prod(shape) // max(inner * batch, 1) for shape in (left, right))
    tiled = short <= 32 and max(long, inner) <= 128
    return short <= 1 or tiled or batch * short * long * inner <= 2**15

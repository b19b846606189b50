cimport cython
from clorch._core.dispatch.plan cimport Plan
from clorch._core.dispatch.verifying cimport verify
from clorch._core.tape.graph cimport edge_of, refresh_view
from clorch._core.tape.node cimport Node
from clorch._core.tape.pullback cimport Recipe
from clorch._core.tape.saved cimport Packed, as_they_are, save
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport bare, if_tensor, is_hollow, on_host, value_of, wrap
from clorch._runtime.execute.cold cimport run_check, run_kernel
from clorch._runtime.ir.layout cimport Layout, Spec
from clorch._runtime.memory.storage cimport holding
from clorch._runtime.memory.value cimport Value, as_value, levels_of
from clorch._runtime.record.segment cimport record_in
from clorch._runtime.record.threads cimport ThreadState, this_thread

cdef object _ndarray, _allocate_node

cdef class KernelNode(Node):
    cdef readonly Recipe recipe
    cdef readonly list held, saved
    cdef object duals

    @cython.locals(plan=Plan, is_an_op=bint, is_usual=bint, values=list)
    cpdef pull_back(self, grads, tuple wanted)

    @cython.locals(spec=Spec, grad=TensorBase, grads=list, index=Py_ssize_t, taken=Py_ssize_t)
    cdef list _placed(self, list found, tuple wanted)

    cpdef release(self)

@cython.locals(tensor=TensorBase, tracked=bint, computed=bint, is_taped=bint, is_dual=bint, index=Py_ssize_t)
cpdef list apply(ThreadState state, Plan plan, tuple operands)

cdef bint _is_whole(ThreadState state, TensorBase tensor) except -1
cdef Value _value(ThreadState state, TensorBase tensor)

@cython.locals(layout=Layout, index=Py_ssize_t, tensors=list)
cdef list _as_tensors(ThreadState state, Plan plan, list results)

cpdef bint runs_at_once(ThreadState state, Plan plan, tuple operands) except -1
cpdef host_array(ThreadState state, operand)

@cython.locals(layout=Layout, is_view=bint)
cdef list _computed_now(ThreadState state, Plan plan, list arrays)

@cython.locals(tensor=TensorBase, index=Py_ssize_t, edges=list)
cdef list _edges(Plan plan, tuple operands)

@cython.locals(edges=list, recipe=Recipe, node=KernelNode, output=TensorBase, index=Py_ssize_t)
cdef KernelNode _put_on_tape(ThreadState state, Plan plan, tuple operands, list values, list results, list outputs)

@cython.locals(index=Py_ssize_t)
cdef bint _fits(Recipe recipe, list edges) except -1

@cython.locals(index=Py_ssize_t)
cdef list _saved(Recipe recipe, tuple operands, list outputs, bint is_held)

cdef Recipe _recipe(Plan plan, tuple needs)
cdef bint _has_arrays(list held) except -1

cimport cython
from clorch._core.tape.graph cimport Closure, edge_of, is_differentiable, refresh_view
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport bare, value_of, wrap
from clorch._runtime.ir.layout cimport Layout, Spec, layout_of
from clorch._runtime.memory.windows cimport placer
from clorch._runtime.record.segment cimport record
from clorch._runtime.record.threads cimport ThreadState, this_thread

cdef object _allocate_node
cdef dict _node_classes

cdef class View:
    cdef readonly Layout layout
    cdef object node_class, backward

    cpdef TensorBase take(self, ThreadState state, TensorBase parent)

cdef class ViewOfCopy(View):
    @cython.locals(view=TensorBase)
    cpdef TensorBase take(self, ThreadState state, TensorBase parent)

cpdef separate(TensorBase view)
cpdef TensorBase make_view(TensorBase parent, Layout layout, offset, node, backward)
cdef TensorBase _bare_view(ThreadState state, TensorBase parent, Layout layout, offset)

@cython.locals(node=Closure)
cdef TensorBase _view(ThreadState state, TensorBase parent, Layout layout, offset, node_class, backward)

cdef class ThroughZeros:
    cdef Spec spec
    cdef object select
    cdef tuple arguments

@cython.locals(window=TensorBase)
cdef _placed(TensorBase grad, Layout home, select, tuple arguments)

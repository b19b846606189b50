cimport cython
from clorch._core.tape.graph cimport edge_of, is_differentiable, refresh_view
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport bare, value_of, wrap
from clorch._runtime.ir.layout cimport Layout, Spec, layout_of
from clorch._runtime.memory.windows cimport placer
from clorch._runtime.record.segment cimport record
from clorch._runtime.record.threads cimport this_thread

cpdef TensorBase make_view(TensorBase parent, Layout layout, offset, node, backward)
cdef TensorBase _bare_view(TensorBase parent, Layout layout, offset)

cdef class ThroughZeros:
    cdef Spec spec
    cdef object select
    cdef tuple arguments

@cython.locals(window=TensorBase)
cdef _placed(TensorBase grad, Layout home, select, tuple arguments)

cimport cython
from clorch._core.dispatch.calls cimport Composite, KernelOp, carried_out
from clorch._core.dispatch.memo cimport Memo
from clorch._core.dispatch.plan cimport Plan
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.views cimport View
from clorch._runtime.record.threads cimport ThreadState

cdef frozenset _CONSTANTS

cdef class Delegation:
    cdef KernelOp entry
    cdef tuple arguments

cdef class _Route:
    cdef Plan plan
    cdef list positions
    cdef object default_dtype

cdef class Remembering(Composite):
    cdef readonly Memo memo

    @cython.locals(view=View, delegation=Delegation)
    cdef run(self, ThreadState state, tuple args, dict kwargs)

    cdef tuple planned(self, ThreadState state, tuple args, dict kwargs)

    @cython.locals(tensor=TensorBase, level=dict, part=object)
    cdef dict _place_of(self, tuple args, dict kwargs)

@cython.locals(route=_Route)
cdef tuple _follow(ThreadState state, known, tuple args)

cdef _constant(argument)

cimport cython
from clorch._core.dispatch.binding cimport Binding, Call
from clorch._runtime.ir.kernel cimport Kernel
from clorch._runtime.ir.layout cimport Spec

cdef class Picking:
    cdef object function
    cdef readonly list sources

    @cython.locals(arguments=list, index=Py_ssize_t)
    cdef call(self, list operands)

cdef class _Forward:
    cdef Picking picking
    cdef readonly bint in_programs, overwrites

cdef class _Backward:
    cdef list rules
    cdef tuple outputs
    cdef readonly bint in_programs

    @cython.locals(picking=Picking, places=list, index=Py_ssize_t, results=list)
    cpdef list run(self, list operands)

    @cython.locals(spec=Spec)
    cdef _place(self, list results, place, grad)

cdef class OpAdvisor:
    cdef readonly object traits
    cdef readonly bint is_pointwise, has_loops
    cdef dict places

    cpdef bint serves(self, Call call) except -1

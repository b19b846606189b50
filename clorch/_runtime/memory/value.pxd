cimport cython
from clorch._runtime.ir.layout cimport Spec, spec_of

cdef class Value:
    cdef object __weakref__
    cdef readonly Spec spec
    cdef public object data, source, slot, replaces, bounds, uploaded
    cdef public Py_ssize_t launches
    cdef public bint lent, is_spread

    cdef _begin(self, Spec spec, source, slot)
    cpdef hold(self, data)
    cpdef array(self)
    cpdef computed(self)
    cpdef numpy(self)
    cpdef for_launch(self)

cdef class Batch:
    cdef readonly tuple levels
    cdef readonly Value whole

cdef object _forget, _ndarray

cpdef tuple levels_of(operand)
cpdef Value as_value(operand)

@cython.locals(value=Value)
cpdef Value pending(Spec spec, source, slot)

cimport cython
from clorch._runtime.ir.layout cimport Layout, Spec, is_packed, layout_of, packed_strides

cdef tuple _channels_last_order(Py_ssize_t ndim)
cpdef bint is_in_format(Layout given, format) except -1
cpdef Layout in_format(Spec spec, format, Layout like=*)
cpdef bint looks_channels_last(Layout given) except -1

@cython.locals(operand=Layout, start=Py_ssize_t, moving=Py_ssize_t, place=Py_ssize_t)
cdef list _order(tuple shape, operands)

@cython.locals(strides=list)
cdef _lies_outside(tuple shape, list all_strides, Py_ssize_t first, Py_ssize_t second)

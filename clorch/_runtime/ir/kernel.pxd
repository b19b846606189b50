cimport cython
from clorch._runtime.ir.layout cimport Spec

cdef class Kernel:
    cdef object __weakref__
    cdef readonly object op, statics, detail, function, device, device_id, elements
    cdef readonly tuple inputs, outputs
    cdef readonly list input_dtypes, output_dtypes
    cdef readonly bint portable, is_composite
    cdef readonly dict derived
    cdef public object bounds, in_place_form, fusible_elements, advisor, estimate
    cdef object _loop
    cdef bint _knows_loop
    cdef Py_ssize_t _serial

    cpdef loop(self)

@cython.locals(spec=Spec)
cdef list _numpy_dtypes(tuple specs)

@cython.locals(spec=Spec, count=object)
cdef _elements(tuple specs, most_of_each)

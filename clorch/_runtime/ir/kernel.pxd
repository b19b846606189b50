cimport cython
from clorch._runtime.ir.layout cimport Spec

cdef class Kernel:
    cdef object __weakref__
    cdef readonly object op, statics, detail, function, device, device_id, elements
    cdef readonly tuple inputs, outputs
    cdef readonly list input_dtypes, output_dtypes
    cdef readonly bint portable, is_composite
    cdef readonly dict derived
    cdef public object bounds, in_place_form, fusible_elements

@cython.locals(spec=Spec)
cdef list _numpy_dtypes(tuple specs)

@cython.locals(spec=Spec, count=object)
cdef _elements(tuple specs, most_of_each)

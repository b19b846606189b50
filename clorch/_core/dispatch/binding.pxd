cimport cython
from clorch._core.dispatch.signature cimport Signature

cdef object _ndarray

cdef class Binding:
    cdef readonly object body, traits, device, compute, result
    cdef readonly Signature signature
    cdef readonly list slots, packed_slots, conversions
    cdef readonly dict places
    cdef readonly tuple detail
    cdef readonly bint is_widened, packs_results, unpacks
    cdef public bint returns_several
    cdef public list result_dtypes
    cdef public object derivative, advisor, family

    cpdef converted(self, arrays)
    cpdef narrow(self, array)
    cpdef widen(self, arrays)

cpdef bint is_static(Signature signature, Py_ssize_t position, argument) except -1

cdef class Call:
    cdef object __weakref__
    cdef readonly Binding binding
    cdef readonly dict statics
    cdef readonly list specs

    cdef list _results(self, arrays)
    cdef dict _arguments(self, arrays)

    @cython.locals(name=str, is_spec=bint, statics=dict, specs=list)
    cpdef dict named(self, names, by_slot)

cdef _picked(place, by_slot)

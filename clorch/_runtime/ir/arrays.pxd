cdef object _library, _ON_NUMPY

cdef class _ActiveLibrary:
    pass

cpdef bint on_numpy() except -1

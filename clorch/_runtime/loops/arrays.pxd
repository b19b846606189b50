cdef object _empty, _ndarray

cpdef bint suits(array) except -1

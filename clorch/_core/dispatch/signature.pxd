cimport cython

cdef class Signature:
    cdef readonly object name
    cdef readonly list names, roles, are_static, takes_sequence, takes_none
    cdef readonly tuple defaults
    cdef readonly dict positions
    cdef readonly Py_ssize_t most_positional, fewest_positional

    @cython.locals(given=Py_ssize_t, bound=list)
    cpdef tuple bind(self, tuple args, dict kwargs)

cpdef frozen(argument)
cpdef as_number(argument)

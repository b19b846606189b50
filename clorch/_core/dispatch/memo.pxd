cdef object _END

cdef class Memo:
    cdef readonly dict root
    cdef Py_ssize_t branches, entries

    cdef dict branch(self, dict level, part)
    cdef found(self, dict level)
    cdef keep(self, dict level, entry)

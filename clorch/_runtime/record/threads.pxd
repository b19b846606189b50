cdef class ThreadState:
    cdef public bint grad, inference, subclasses_override, subclasses_dispatch, eager
    cdef public object autocast, pack, bequest
    cdef public Py_ssize_t backward_passes
    cdef public dict segments
    cdef readonly tuple transforms, levels
    cdef readonly object capture, interceptor, dispatcher

cdef object _local

cpdef ThreadState this_thread()

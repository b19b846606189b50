from clorch._runtime.ir.kernel cimport Kernel
from clorch._runtime.ir.layout cimport Layout

cdef class _Box:
    cdef readonly tuple grid, steps, sizes

    cdef bint holds(self, offset) except -1

cdef class _Access:
    cdef Layout home, window
    cdef _Box box
    cdef tuple runs
    cdef object last_offset
    cdef dict slicing, gathering

    cdef Kernel kernel(self, make, offset)

cdef _Access _access(Layout home, Layout window)
cpdef Kernel reader(Layout home, Layout window, offset)
cpdef Kernel writer(Layout home, Layout window, offset)
cpdef Kernel placer(Layout home, Layout window, offset)
cpdef flatten(array, Layout layout)
cpdef unflatten(flat, Layout layout)
cpdef host_window(flat, Layout window, offset)

cimport cython
from clorch._runtime.ir.kernel cimport Kernel

@cython.locals(step=tuple, kernel=Kernel, count=Py_ssize_t)
cpdef Py_ssize_t result_count(program) except -1

@cython.locals(step=tuple, kernel=Kernel, readers=list, needed=list, end=Py_ssize_t, slot=Py_ssize_t, place=Py_ssize_t, index=Py_ssize_t)
cpdef tuple last_readers(program)

cdef class Evaluation:
    cdef readonly tuple steps
    cdef readonly list readers, needed, slots
    cdef readonly Py_ssize_t index
    cdef object outputs, scalars
    cdef Py_ssize_t next_slot, next_scalar

    @cython.locals(step=tuple, operands=list, place=Py_ssize_t)
    cpdef list operands(self)

    @cython.locals(kernel=Kernel, place=Py_ssize_t)
    cpdef advance(self, results)

    cpdef list results(self)

cdef class Part:
    cdef public object program
    cdef public list reads, writes, specs, scalars, last_reads

@cython.locals(
    part=Part, kernel=Kernel, entry=list, readers=list, needed=list, specs=list, renamed=list, steps=list, heirs=dict,
    is_needed=bint, slot=Py_ssize_t, scalar=Py_ssize_t, count=Py_ssize_t, stop=Py_ssize_t, index=Py_ssize_t, place=Py_ssize_t,
)
cpdef list parts(program, cuts)

cdef dict _heirs(list writes, dict replaced, set spare, list specs)

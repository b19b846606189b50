cimport cython
from clorch._runtime.ir.kernel cimport Kernel

cdef class Estimate:
    cdef public double time, saving, price, prospect

cpdef Estimate of_kernel(Kernel kernel)
cdef Estimate _estimated(Kernel kernel)

@cython.locals(total=Estimate, own=Estimate, step=tuple)
cpdef Estimate of_program(program)

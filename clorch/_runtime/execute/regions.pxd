cimport cython
from clorch._runtime.ir.kernel cimport Kernel

cdef Py_ssize_t _SHORTEST_STRETCH, _FEWEST_REPEATS, _TRIED_RETURNS, _MANY_OPERANDS

@cython.locals(kernels=list, kernel=Kernel, index=Py_ssize_t, step=tuple)
cpdef list repeating_cuts(program)

@cython.locals(start=Py_ssize_t, returns=list)
cdef _cut_repeats(list kernels, set cuts)

@cython.locals(index=Py_ssize_t, following=dict, returns=list)
cdef list _returns(list kernels)

@cython.locals(again=Py_ssize_t, period=Py_ssize_t, stop=Py_ssize_t)
cdef tuple _stretch_from(list kernels, list returns, Py_ssize_t start)

from clorch._core.tape.graph cimport is_differentiable
from clorch._runtime.ir.kernel cimport Kernel

cdef class Plan:
    cdef object __weakref__
    cdef readonly Kernel kernel
    cdef readonly list layouts, differentiable, checks
    cdef readonly dict recipes
    cdef readonly object derivative
    cdef readonly bint runs_at_once, is_fully_connected
    cdef public object pack, overwrite, latest_recipe

cdef bint _is_best_run_at_once(Kernel kernel, bint has_checks) except -1

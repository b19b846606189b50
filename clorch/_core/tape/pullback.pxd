from clorch._core.dispatch.plan cimport Plan
from clorch._runtime.ir.kernel cimport Kernel

cdef class Recipe:
    cdef readonly Plan forward
    cdef readonly Kernel kernel
    cdef readonly tuple needs
    cdef readonly object derivative
    cdef readonly Py_ssize_t visible
    cdef readonly list held_operands, checked_operands
    cdef readonly bint has_residuals, holds_results, hides_flat_input, checks_results
    cdef public object node_class
    cdef public Plan usual
    cdef dict _plans
    cdef Recipe _without_rules
    cdef Plan _pushforward

    cpdef place_of_result(self, Py_ssize_t index)
    cpdef list held(self, list operands, list results)

from clorch._core.tensor.making cimport is_hollow
from clorch._runtime.record.threads cimport ThreadState

cdef object _observer
cdef frozenset _PLAIN

cpdef bint applies(ThreadState state, tuple args, dict kwargs) except -1
cdef bint _may_override(arguments, bint looks_inside) except -1

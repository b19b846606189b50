cimport cython
from clorch._runtime.ir.kernel cimport Kernel
from clorch._runtime.memory.value cimport Value, pending

cdef class Recording:
    cdef public list steps, scalars, results, writes, undoers, delivered
    cdef public dict inputs
    cdef public bint sealed, has_lost_inputs
    cdef public Py_ssize_t most_steps, next_audit_step
    cdef public object thread, input_bytes, next_audit_bytes, outputs

    @cython.locals(value=Value, index=Py_ssize_t, step=list, results=list, scalars=tuple)
    cdef list append(self, Kernel kernel, list operands)

    cdef _admit(self, Value value)

    @cython.locals(result=Value, value=Value)
    cpdef program(self)

    @cython.locals(value=Value)
    cpdef bint has_spread_inputs(self) except -1

    @cython.locals(result=Value)
    cpdef deliver(self)

    @cython.locals(value=Value)
    cpdef disown_results(self, source)

cdef bint _may_take_over(Value result, Value input) except -1

cimport cython
from clorch._core.dispatch.apply cimport apply
from clorch._core.dispatch.memo cimport Memo
from clorch._core.dispatch.overriding cimport applies
from clorch._core.dispatch.plan cimport Plan
from clorch._core.dispatch.signature cimport Signature, as_number, frozen
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport if_tensor
from clorch._core.tensor.subscripts cimport plain_view
from clorch._runtime.record.threads cimport ThreadState, this_thread

cdef object _LEAST_INT, _GREATEST_INT
cdef frozenset _PLAIN_NUMBERS

cdef class Entry:
    cdef readonly object body, forms
    cdef public object function
    cdef bint takes_out

    cpdef call(self, tuple args, dict kwargs)
    cdef _call(self, ThreadState state, tuple args, dict kwargs)
    cdef run(self, ThreadState state, tuple args, dict kwargs)
    cdef tuple planned(self, ThreadState state, tuple args, dict kwargs)

cdef class KernelOp(Entry):
    cdef readonly object planner, adapt
    cdef Signature signature
    cdef readonly Memo memo

    cdef run(self, ThreadState state, tuple args, dict kwargs)

    @cython.locals(plan=Plan, part=object, tensor=TensorBase, level=dict, is_bound=bint, are_operands=bint, position=Py_ssize_t)
    cdef tuple planned(self, ThreadState state, tuple args, dict kwargs)

    @cython.locals(operands=list, position=Py_ssize_t)
    cdef tuple _operands(self, tuple arguments)

cdef class Composite(Entry):
    cdef object name, accepted, leading_tensor

    cdef run(self, ThreadState state, tuple args, dict kwargs)

cdef class Subscript(Entry):
    cdef run(self, ThreadState state, tuple args, dict kwargs)

cdef class Operator(Entry):
    cdef Entry inner

    cdef run(self, ThreadState state, tuple args, dict kwargs)

@cython.locals(plan=Plan)
cpdef carried_out(ThreadState state, tuple planned)

cpdef called(function, tuple args, dict kwargs)
cdef _describe_static(static)
cdef _describe_operand(argument)
cdef _as_operand(argument)

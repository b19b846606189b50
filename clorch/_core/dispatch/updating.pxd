cimport cython
from clorch._core.dispatch.apply cimport host_array, runs_at_once
from clorch._core.dispatch.calls cimport Entry, called, carried_out
from clorch._core.dispatch.plan cimport Plan
from clorch._core.tape.graph cimport refresh_view
from clorch._core.tape.node cimport next_sequence_number
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport if_tensor
from clorch._core.tensor.mutation cimport assign, require_writable
from clorch._runtime.execute.cold cimport run_check, run_kernel
from clorch._runtime.memory.windows cimport host_window
from clorch._runtime.record.threads cimport ThreadState

cdef class InPlace(Entry):
    cdef Entry inner
    cdef object name
    cdef bint is_selective

    @cython.locals(target=TensorBase)
    cdef run(self, ThreadState state, tuple args, dict kwargs)

    @cython.locals(stored=TensorBase, may_overlap=bint)
    cdef _update(self, ThreadState state, TensorBase target, tuple args, dict kwargs)

cdef bint _may_overlap(TensorBase target, arguments) except -1

@cython.locals(plan=Plan, operands=tuple)
cdef bint _is_best_done_in_place(ThreadState state, TensorBase target, tuple planned) except -1

@cython.locals(plan=Plan, operands=tuple)
cdef _overwrite(ThreadState state, TensorBase target, tuple planned)

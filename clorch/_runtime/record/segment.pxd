cimport cython
from clorch._runtime.ir.kernel cimport Kernel
from clorch._runtime.record.recording cimport Recording
from clorch._runtime.record.threads cimport ThreadState, this_thread

cpdef list record(Kernel kernel, operands)

@cython.locals(segment=Recording)
cpdef list record_in(ThreadState state, Kernel kernel, list operands)

cimport cython
from clorch._runtime.ir.kernel cimport Kernel
from clorch._runtime.ir.layout cimport Spec
from clorch._runtime.ir.program cimport Evaluation
from clorch._runtime.memory.value cimport Value

cdef object _asarray, _ndarray, _NO_IDS, _LARGE_ELEMENTS

cdef class _Run:
    cdef Evaluation evaluation
    cdef list inputs
    cdef set donated
    cdef bint on_host

    @cython.locals(first=Py_ssize_t, index=Py_ssize_t)
    cdef Py_ssize_t first_overwrite(self) except -1

    @cython.locals(evaluation=Evaluation, step=tuple, operands=list)
    cdef advance_to(self, Py_ssize_t stop, bint takes_inputs)

    @cython.locals(kernel=Kernel, place=Py_ssize_t, counts=list, spare=set)
    cdef set _spare(self, tuple step, list operands, bint takes_inputs)

cdef bint _may_overwrite(Kernel kernel) except -1
cdef _array_of(Value value)

@cython.locals(kernel=Kernel, step=tuple)
cdef list _large_kernels(tuple steps)

cdef bint _may_use_blas(Kernel kernel) except -1
cpdef run_check(check, list operands)
cdef bint _are_few_within(indices, span) except -1
cpdef run_kernel(Kernel kernel, list operands)

@cython.locals(place=Py_ssize_t)
cpdef _apply(Kernel kernel, list operands, bint on_host=*, spare=*)

cdef list _as_arrays(items, list dtypes)

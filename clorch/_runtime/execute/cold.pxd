from clorch._runtime.ir.kernel cimport Kernel

cdef object _asarray, _ndarray, _INT64

cpdef run_check(check, list operands)
cdef bint _are_few_within(indices, span) except -1
cpdef run_kernel(Kernel kernel, list operands)
cpdef _apply(Kernel kernel, list operands, bint on_host=*)
cdef list _as_arrays(items, list dtypes)
cpdef numpy_form(Kernel kernel)

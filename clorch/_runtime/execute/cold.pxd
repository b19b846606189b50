from clorch._runtime.ir.kernel cimport Kernel

cdef object _asarray

cpdef run_kernel(Kernel kernel, list operands)
cpdef _apply(Kernel kernel, list operands, bint on_host=*)
cdef list _as_arrays(items, list dtypes)
cpdef numpy_form(Kernel kernel)

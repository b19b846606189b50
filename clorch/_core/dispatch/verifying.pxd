from clorch._core.dispatch.plan cimport Plan
from clorch._core.tensor.making cimport if_tensor, on_host
from clorch._runtime.execute.cold cimport run_check

cpdef list verify(Plan plan, operands, values)
cdef list _on_host(operands, reads)

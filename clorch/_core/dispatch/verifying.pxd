from clorch._core.dispatch.plan cimport Plan
from clorch._core.tensor.making cimport on_host

cpdef list verify(Plan plan, operands, values)

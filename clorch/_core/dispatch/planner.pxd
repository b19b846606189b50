cimport cython
from clorch._core.dispatch.binding cimport Binding, Call, is_static
from clorch._core.dispatch.plan cimport Plan
from clorch._core.dispatch.signature cimport Signature, as_number, frozen
from clorch._core.tensor.checks cimport broadcast_all
from clorch._core.tensor.making cimport if_tensor
from clorch._runtime.ir.kernel cimport Kernel
from clorch._runtime.ir.layout cimport Layout, layout_of, spec_of

cdef class Planner:
    cdef readonly object body, traits
    cdef readonly Signature signature
    cdef dict bindings, single_dtypes

    cpdef Plan plan(self, tuple arguments)

    @cython.locals(binding=Binding, position=Py_ssize_t)
    cdef Call _call(self, tuple arguments, list layouts)

    cdef list _result_specs(self, Call call, list layouts)

    @cython.locals(layout=Layout)
    cdef list _shapes(self, Call call, list layouts)

    cdef list _checks(self, Call call)

cdef _kind_of_static(static)
cdef _kind_of_operand(argument)

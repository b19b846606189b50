cimport cython
from clorch._core.tape.node cimport Node
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport dense_layout, is_hollow, value_of, wrap
from clorch._runtime.record.threads cimport this_thread

cdef class Closure(Node):
    cdef public object backward

    cpdef pull_back(self, grads, tuple wanted)

cdef class AccumulateGrad(Node):
    cdef dict __dict__
    cdef readonly TensorBase variable

    cdef hooks_of_tensors(self)
    cpdef pull_back(self, grads, tuple wanted)

cpdef accumulate(TensorBase tensor, TensorBase grad)

@cython.locals(earlier=TensorBase)
cdef _add_to_grad(TensorBase tensor, TensorBase grad)

cpdef bint is_differentiable(dtype) except -1
cpdef tuple edge_of(TensorBase tensor)
cpdef attach(TensorBase tensor, Node node, Py_ssize_t index=*)
cpdef refresh_view(TensorBase view)

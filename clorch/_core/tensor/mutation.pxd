cimport cython
from clorch._core.tape.graph cimport edge_of, is_differentiable
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport is_hollow, value_of
from clorch._runtime.record.threads cimport ThreadState, this_thread

@cython.locals(state=ThreadState)
cpdef TensorBase assign(TensorBase target, TensorBase source, TensorBase earlier=*)

@cython.locals(target=TensorBase, source=TensorBase)
cpdef assign_all(targets, sources)

cpdef require_writable(TensorBase target, bint tracked)

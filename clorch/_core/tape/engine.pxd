cimport cython
from clorch._core.tape.node cimport Node
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport is_hollow

cdef class Pass:
    cdef object __weakref__
    cdef readonly dict arrived, reachable
    cdef readonly set targets, useful
    cdef readonly list callbacks
    cdef readonly Node node
    cdef readonly Py_ssize_t number, depth

    @cython.locals(node=Node, index=Py_ssize_t, grads=list)
    cdef send(self, tuple edge, TensorBase grad)

    @cython.locals(node=Node, grads=list, wanted=tuple, index=Py_ssize_t)
    cpdef run(self, bint retain_graph, deliver)

@cython.locals(order=dict, node=Node, receiver=Node, index=Py_ssize_t, turn=double)
cdef dict _order_from(list starts)

cdef _show_to_tensors(Node node, list grads)

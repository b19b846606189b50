from clorch._core.tape.node cimport Node
from clorch._runtime.ir.layout cimport Layout
from clorch._runtime.memory.storage cimport Storage
from clorch._runtime.record.threads cimport this_thread

cdef class TensorBase:
    cdef public Storage _storage
    cdef public Layout _layout
    cdef public Node _node
    cdef public TensorBase _own_grad, _base
    cdef public list _counter
    cdef public object _offset, _accumulator, _backward_hooks, _post_accumulate_grad_hooks
    cdef public object _unwritable_because, _tangents
    cdef public Py_ssize_t _output_index, _node_version
    cdef public bint _requires_grad, _retains_grad, _history_is_lost

cdef object _new_tuple

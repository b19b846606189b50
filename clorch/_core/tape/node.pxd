cdef class Node:
    cdef object __weakref__
    cdef public object edges, tensor_hooks, retained, pre_hooks, post_hooks, grad_dtype
    cdef readonly long long sequence_number
    cdef public Py_ssize_t output_count
    cdef readonly tuple needs
    cdef readonly object _origin
    cdef dict _metadata

    cdef _begin(self, edges)
    cdef hooks_of_tensors(self)
    cpdef pull_back(self, grads, tuple wanted)
    cpdef release(self)
    cpdef Py_ssize_t turn_of(self, Py_ssize_t index) except -1

cdef long long _made
cdef object _find_origin

cpdef long long next_sequence_number() noexcept

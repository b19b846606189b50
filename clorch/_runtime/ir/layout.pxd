# Sizes stay Python's integers, since those of a meta or an expanded tensor can be of any size.

cdef class Spec:
    cdef object __weakref__
    cdef readonly tuple shape
    cdef readonly object dtype, device, ndim, size, nbytes

cdef class Layout:
    cdef object __weakref__
    cdef readonly Spec spec
    cdef readonly tuple shape, strides, order
    cdef readonly object dtype, device
    cdef readonly bint flipped, contiguous, dense
    cdef public object public_shape

    cpdef Layout with_flip(self, bint flipped)
    cpdef Layout restrided(self, shape, strides)

cdef dict _recent

cpdef Spec spec_of(shape, dtype, device)
cpdef Layout layout_of(Spec spec, strides=*, bint flipped=*)
cpdef tuple packed_strides(shape, order=*)
cpdef bint is_packed(shape, strides, order) except -1

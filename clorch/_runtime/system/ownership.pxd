cdef _count_attribute(holder, name)
cpdef bint is_sole_holder(holder, name) except -1
cpdef bint is_sole_view(array) except -1
cpdef bint may_be_overwritten(array) except -1

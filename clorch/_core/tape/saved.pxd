cimport cython
from clorch._core.tensor.fields cimport TensorBase
from clorch._runtime.memory.value cimport levels_of

cdef class Packed:
    pass

cpdef tuple save(TensorBase tensor, place=*, bint follows_data=*)

@cython.locals(counter=list)
cpdef list as_they_are(list held, list saved, node)

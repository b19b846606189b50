cimport cython
from clorch._core.tensor.fields cimport TensorBase
from clorch._runtime.ir.layout cimport Layout, layout_of
from clorch._runtime.memory.storage cimport Storage, holding
from clorch._runtime.memory.value cimport Value
from clorch._runtime.record.threads cimport this_thread

cdef object _allocate, _TENSOR
cdef bint _STARTS_BLANK

@cython.locals(tensor=TensorBase)
cpdef TensorBase bare(Storage storage, Layout layout, offset, list counter)

cpdef TensorBase if_tensor(item)
cpdef TensorBase wrap(Value value, Layout layout=*)
cpdef Layout dense_layout(TensorBase tensor)
cpdef Value value_of(TensorBase tensor)
cpdef on_host(TensorBase tensor)
cpdef bint is_hollow(item) except -1

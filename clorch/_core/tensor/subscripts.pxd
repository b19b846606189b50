cimport cython
from clorch._core.tensor.fields cimport TensorBase
from clorch._core.tensor.making cimport if_tensor
from clorch._core.tensor.views cimport make_view

cpdef TensorBase plain_view(TensorBase input, key)
cpdef Py_ssize_t dims_taken(item) except -1

@cython.locals(unnamed=Py_ssize_t, dim=Py_ssize_t, indexed=Py_ssize_t, count=Py_ssize_t, shape=list, strides=list)
cpdef TensorBase selected(TensorBase input, items, list indices)

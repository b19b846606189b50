cimport cython

cpdef integer(given, name)
cpdef wrap_dim(dim, ndim)
cpdef tuple sizes(given, name=*)

@cython.locals(result=list, dim=Py_ssize_t)
cpdef tuple broadcast_all(shapes)

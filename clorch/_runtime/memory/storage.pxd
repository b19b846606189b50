cimport cython
from clorch._runtime.ir.layout cimport Layout, layout_of, spec_of
from clorch._runtime.memory.value cimport Value, levels_of
from clorch._runtime.memory.windows cimport host_window, reader, writer
from clorch._runtime.record.recording cimport Recording
from clorch._runtime.record.segment cimport record
from clorch._runtime.record.threads cimport this_thread
from clorch._runtime.system.ownership cimport is_sole_holder, may_be_overwritten

cdef class Storage:
    cdef object __weakref__
    cdef public Value value
    cdef public Layout layout
    cdef public object shared, lease, sharding, identity, _lock
    cdef public list witness

    cdef _begin(self, Value value, Layout layout)
    cpdef list watch(self)
    cpdef tell_watchers(self)
    cpdef lock(self)
    cdef Storage _twin(self)
    cpdef Value read(self, Layout window, offset)
    cdef Value _holding(self, flat)
    cpdef peek(self, Layout window, offset)
    cpdef write(self, Layout window, offset, Value value)
    cpdef overwrite(self, Layout window, offset, update, key=*)
    cpdef open_for_writing(self)
    cpdef note_written(self, flat)
    cpdef replace(self, Value value, Layout layout)
    cdef _note_write(self, Recording pending, Value value)
    cpdef bint is_on_host(self) except -1

    @cython.locals(value=Value)
    cpdef bint prefers_host(self, operands) except -1

    cdef _own_flat(self)

cdef _flat(Value value, Layout layout)

@cython.locals(storage=Storage)
cpdef Storage holding(Value value, Layout layout)

cdef list _listeners
cdef object _process

# What the Avro and Protobuf kernels import from columns_kernel.py.

cimport cython


@cython.final
cdef class Buffer:
    cdef bytearray storage
    cdef char* start
    cdef long long size, capacity
    cdef int grow(self) except -1
    cdef char* claim(self, long long count) except NULL


@cython.final
cdef class Column:
    cdef long long width, length
    cdef bint has_offsets
    cdef readonly list children
    cdef Buffer values, data
    cdef Buffer nulls  # a byte for each value, up to the last null
    cdef char* append(self) except NULL
    cdef int append_offset(self) except -1
    cdef int append_bytes(self, const unsigned char* start, long long size) except -1
    cdef int append_null(self) except -1
    cpdef int truncate(self, long long length) except -1


@cython.final
cdef class Source:
    cdef const unsigned char* position
    cdef long long left
    cdef long long budget  # the bytes of items that the record may still decode to
    cdef int open(self, const unsigned char* start, long long size) noexcept
    cdef const unsigned char* take(self, long long count, str path) except NULL
    cdef const unsigned char* take_text(self, long long count, str path) except NULL
    cdef unsigned long long varint(self, str path) except? 0xFFFFFFFFFFFFFFFF
    cdef long long number(self, str path) except? 0x7FFFFFFFFFFFFFFF


cdef class Step:
    cdef str path
    cdef Column column
    cdef int run(self, Source source) except? -1

# What the other kernels import from cursor_kernel.py.

from libc.stdint cimport int64_t, uint8_t


cdef struct Cursor:
    const uint8_t* position
    const uint8_t* end


cdef struct Field:
    const uint8_t* data
    int64_t size  # -1 for null


cdef struct RawRecord:
    int64_t timestamp_delta
    int64_t offset_delta
    Field key
    Field value
    int64_t header_count
    Cursor headers
    Field tail  # everything after the timestamp delta


cdef Cursor open_cursor(const uint8_t[::1] data) noexcept
cdef bint next_record(Cursor* cursor, RawRecord* record) noexcept nogil
cdef bint next_header(Cursor* cursor, Field* name, Field* value) noexcept nogil
cdef int64_t varint_size(int64_t number) noexcept nogil
cdef uint8_t* write_varint(uint8_t* output, int64_t number) noexcept nogil
cdef int64_t wrapping_add(int64_t left, int64_t right) noexcept nogil

// An allocator for NumPy whose arrays start on a cache line. A vector that straddles two costs two loads.
// The word before each array holds the address that malloc gave.

#include <sys/mman.h>

// A model's weights are read about a tenth faster from huge pages. Smaller blocks share one with their neighbours.
#define HUGE_PAGES_FROM (256 << 10)
#define HUGE_PAGE (2 << 20)

static void *line_within(char *block, size_t bytes) {
    if (!block) return NULL;
    char *line = block + CACHE_LINE - (uintptr_t)block % CACHE_LINE;
#ifdef MADV_HUGEPAGE
    size_t before = (uintptr_t)block % HUGE_PAGE;
    if (bytes >= HUGE_PAGES_FROM)
        madvise(block - before, parts_of(before + bytes, HUGE_PAGE) * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    ((char **)line)[-1] = block;
    return line;
}

static void *aligned_malloc(void *context, size_t bytes) { return line_within(malloc(bytes + CACHE_LINE), bytes); }

static void *aligned_calloc(void *context, size_t count, size_t size) {
    return line_within(calloc(1, count * size + CACHE_LINE), count * size);
}

static void aligned_free(void *context, void *line, size_t bytes) { free(line ? ((char **)line)[-1] : NULL); }

static void *aligned_realloc(void *context, void *line, size_t bytes) {
    if (!line) return aligned_malloc(context, bytes);
    char *block = ((char **)line)[-1];
    long offset = (char *)line - block;
    if (!(block = realloc(block, bytes + CACHE_LINE))) return NULL;
    memmove(block + CACHE_LINE - (uintptr_t)block % CACHE_LINE, block + offset, bytes);
    return line_within(block, bytes);
}

static PyDataMem_Handler allocator = {
    "clorch", 1, {NULL, aligned_malloc, aligned_calloc, aligned_realloc, aligned_free}
};

// NumPy keeps its allocator in a context variable, so this affects only the present context.
static PyObject *align_arrays(PyObject *module, PyObject *nothing) {
    PyObject *handler = PyCapsule_New(&allocator, "mem_handler", NULL);
    PyObject *earlier = handler ? PyDataMem_SetHandler(handler) : NULL;
    Py_XDECREF(handler);
    if (!earlier) return NULL;
    Py_DECREF(earlier);
    Py_RETURN_NONE;
}

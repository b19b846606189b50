// Handlers for `jax.ffi`. The structs are the leading fields of those in XLA's `c_api.h`, whose layout is stable.

typedef struct {
    size_t size;
    void *extension;
} XlaHeader;

typedef struct {
    XlaHeader header;
    int major, minor;
} XlaVersion;

typedef struct {
    XlaHeader header;
    const char *message;
    int code;
} XlaFailure;

typedef struct {
    XlaHeader header;
    XlaVersion version;
    void *internal;
    void *(*create_error)(XlaFailure *);
} XlaApi;

typedef struct {
    size_t size;
    int type;
    void *next;
    struct {
        size_t size;
        XlaVersion version;
    } *metadata;
} XlaQuestion;

typedef struct {
    XlaHeader header;
    int type;
    void *data;
    int64_t rank, *shape;
} XlaBuffer;

typedef struct {
    XlaHeader header;
    int64_t count;
    int *kinds;
    XlaBuffer **buffers;
} XlaBuffers;

typedef struct {
    size_t size;
    XlaQuestion *question;
    const XlaApi *api;
    void *run;
    int stage;
    XlaBuffers operands, results;
} XlaFrame;

enum { XLA_F32 = 11, XLA_BF16 = 16, XLA_ASKS_FOR_METADATA = 1, XLA_RESOURCE_EXHAUSTED = 8 };
#define MOST_ARGUMENTS 12

// XLA first asks which version of the interface the handler was written for.
static bool has_answered(XlaFrame *frame) {
    if (!frame->question || frame->question->type != XLA_ASKS_FOR_METADATA) return false;
    frame->question->metadata->version.major = frame->api->version.major;
    frame->question->metadata->version.minor = frame->api->version.minor;
    return true;
}

// An empty buffer stands for an absent array, and a float32 of rank 0 for a number.
static void view_buffer(Array *array, const XlaBuffer *buffer) {
    array->rank = buffer->rank;
    for (int axis = 0; axis < array->rank; axis++) array->shape[axis] = buffer->shape[axis];
    make_contiguous(array);
    array->data = array->size ? buffer->data : NULL;
    Type type = buffer->type == XLA_F32 ? FLOAT32 : buffer->type == XLA_BF16 ? BFLOAT16 : BYTE;
    array->type = array->size ? type : ABSENT;
    if (!array->rank) array->number = array->rounded = *floats(array);
}

// The loop's arguments are the operands, and then the results.
static void *run_for_xla(Loop *loop, XlaFrame *frame) {
    if (has_answered(frame)) return NULL;
    Array arguments[MOST_ARGUMENTS], *next = arguments;
    for (int i = 0; i < frame->operands.count; i++) view_buffer(next++, frame->operands.buffers[i]);
    for (int i = 0; i < frame->results.count; i++) view_buffer(next++, frame->results.buffers[i]);
    if (loop(arguments)) return NULL;
    XlaFailure failure = {{sizeof(XlaFailure)}, "Out of memory in a compiled loop", XLA_RESOURCE_EXHAUSTED};
    return frame->api->create_error(&failure);
}

static void *attend_for_xla(XlaFrame *frame) { return run_for_xla(attend, frame); }
static void *attend_gradient_for_xla(XlaFrame *frame) { return run_for_xla(attend_gradient, frame); }

// Each program begins with this. XLA's threads flush subnormals. Arranging its pool is left to a handler in Python.
static void *(*_Atomic arranging_handler)(XlaFrame *);

static void *begin_for_xla(XlaFrame *frame) {
    if (has_answered(frame)) return NULL;
    void *(*arrange)(XlaFrame *) = arranging_handler;
    if (arrange) return arrange(frame);
    fesetenv(FE_DFL_ENV);
    return NULL;
}

static PyObject *begin_with(PyObject *module, PyObject *address) {
    arranging_handler = PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

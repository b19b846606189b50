// What a loop takes: arrays of any strides, and numbers. A loop returns false if it could not allocate.

#define MOST_AXES 12

typedef enum { ABSENT, FLOAT32, BFLOAT16, BYTE, INT64 } Type;

typedef struct {
    char *data;
    Type type;
    int rank;
    // Strides are in elements, and are 0 along an axis of size 1.
    long size, shape[MOST_AXES], strides[MOST_AXES];
    // The value of an argument that is a number. Where an array may stand for it, `data` points at `rounded`.
    double number;
    float rounded;
} Array;

typedef bool Loop(const Array *arguments);

INLINE long bytes_of(Type type) { return type == FLOAT32 ? 4 : type == BFLOAT16 ? 2 : type == BYTE ? 1 : 8; }
INLINE float *floats(const Array *array) { return (float *)array->data; }
INLINE long last_size(const Array *array) { return array->rank ? array->shape[array->rank - 1] : 1; }

static void make_contiguous(Array *array) {
    array->size = 1;
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        array->strides[axis] = array->shape[axis] == 1 ? 0 : array->size;
        array->size *= array->shape[axis];
    }
}

INLINE float element(const char *data, Type type, long at) {
    if (type == FLOAT32) return ((const float *)data)[at];
    if (type == BYTE) return ((const uint8_t *)data)[at];
    union {
        uint32_t bits;
        float number;
    } widened = {(uint32_t)((const uint16_t *)data)[at] << 16};
    return widened.number;
}

INLINE Vector elements(const char *data, Type type, long at, long left) {
    if (type == FLOAT32) return load((const float *)data + at, left);
    if (type == BFLOAT16) return load_bfloat16((const uint16_t *)data + at, left);
    return __builtin_convertvector(load_bytes((const uint8_t *)data + at, left), Vector);
}

// Where `array` has the `index`th matrix, when the leading `rank` axes are those of `whole`.
static long batch_offset(const Array *array, const Array *whole, int rank, long index) {
    long offset = 0;
    for (int axis = rank - 1; axis >= 0 && index; axis--) {
        offset += index % whole->shape[axis] * array->strides[axis];
        index /= whole->shape[axis];
    }
    return offset;
}

// Several axes of an array, counted through as one.
typedef struct {
    int rank;
    long size, shape[MOST_AXES], strides[MOST_AXES];
} Axes;

static void merge_axes(Axes *axes, const Array *array, int start, int stop) {
    axes->rank = 0;
    axes->size = 1;
    for (int axis = start; axis < stop; axis++) {
        long size = array->shape[axis];
        long stride = array->strides[axis];
        axes->size *= size;
        if (size == 1) continue;
        if (axes->rank && axes->strides[axes->rank - 1] == size * stride) size *= axes->shape[--axes->rank];
        axes->shape[axes->rank] = size;
        axes->strides[axes->rank++] = stride;
    }
    if (!axes->rank) {
        axes->rank = 1;
        axes->shape[0] = 1;
        axes->strides[0] = 1;
    }
}

INLINE bool is_run(const Axes *axes) { return axes->rank == 1 && axes->strides[0] == 1; }

static void list_offsets(long *offsets, const Axes *axes, long start, long count) {
    int last = axes->rank - 1;
    long index[MOST_AXES], offset = 0;
    for (int axis = last; axis >= 0; axis--) {
        index[axis] = axis ? start % axes->shape[axis] : start;
        offset += index[axis] * axes->strides[axis];
        start /= axis ? axes->shape[axis] : 1;
    }
    while (count > 0) {
        long run = lesser(count, axes->shape[last] - index[last]);
        long stride = axes->strides[last];
        for (long i = 0; i < run; i++) offsets[i] = offset + i * stride;
        offsets += run;
        count -= run;
        offset += run * stride;
        index[last] += run;
        for (int axis = last; axis > 0 && index[axis] == axes->shape[axis]; axis--) {
            offset += axes->strides[axis - 1] - index[axis] * axes->strides[axis];
            index[axis] = 0;
            index[axis - 1]++;
        }
    }
}

#define CACHE_LINE 64

static void *allocate(long bytes) { return aligned_alloc(CACHE_LINE, (bytes / CACHE_LINE + 1) * CACHE_LINE); }

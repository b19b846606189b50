// Formulas of single elements, applied to arrays that broadcast. Each computes in float32 and rounds once.

#define MOST_OPERANDS 6
#define STRETCH 1024
#define ELEMENTS_OF_A_TASK 8192

typedef void Stretch(float *out, const float *const *in, long count);

typedef struct {
    const char *name;
    Stretch *stretch;
    int operands;
    // For each element, with its loads and its store.
    float cycles;
} Formula;

INLINE Vector tanh_of_cubic(Vector x) { return hyperbolic_tangent(0.797884561f * (x + 0.044715f * x * x * x)); }

INLINE Vector gelu_slope(Vector x) {
    Vector density = bell(x);
    return fused(x * 0.398942280f, density, 0.5f * twice_normal_share(x, density));
}

INLINE Vector gelu_tanh_slope(Vector x) {
    Vector inner = tanh_of_cubic(x);
    return 0.5f * (1 + inner + x * ((1 - inner * inner) * 0.797884561f * (1 + 0.134145f * x * x)));
}

INLINE Vector silu_slope(Vector x) {
    Vector gate = logistic(x);
    return gate * (1 + x * (1 - gate));
}

// The name, the number of operands, the cycles, and the formula of a to f. A gradient's `a` is the result's gradient.
// clang-format off
#define FORMULAS(X)                                                           \
    X(copied, 1, 0.4, a)                                                      \
    X(added, 2, 0.5, a + b)                                                   \
    X(subtracted, 2, 0.5, a - b)                                              \
    X(multiplied, 2, 0.5, a * b)                                              \
    X(divided, 2, 0.8, a / b)                                                 \
    X(negated, 1, 0.4, -a)                                                    \
    X(inverse_root, 1, 2, 1 / root(a))                                        \
    X(added_scaled, 3, 0.5, a + b * c)                                        \
    X(multiplied_twice, 3, 0.7, a * (b * c))                                  \
    X(relu, 1, 0.4, choose(a < 0, splat(0), a))                               \
    X(relu_gradient, 2, 0.5, choose(b <= 0, splat(0), a))                     \
    X(gelu, 1, 2, 0.5f * a * twice_normal_share(a, bell(a)))                  \
    X(gelu_gradient, 2, 2, a * gelu_slope(b))                                 \
    X(gelu_tanh, 1, 2, 0.5f * a * (1 + tanh_of_cubic(a)))                     \
    X(gelu_tanh_gradient, 2, 2, a * gelu_tanh_slope(b))                       \
    X(silu, 1, 1.5, a * logistic(a))                                          \
    X(silu_gradient, 2, 1.5, a * silu_slope(b))                               \
    X(sigmoid, 1, 1.5, logistic(a))                                           \
    X(sigmoid_gradient, 2, 0.5, a * (1 - b) * b)                              \
    X(tanh, 1, 2, hyperbolic_tangent(a))                                      \
    X(tanh_gradient, 2, 0.5, a * (1 - b * b))                                 \
    X(standardized, 4, 0.6, (a - b) * c + d)                                  \
    X(standardized_gradient, 6, 0.8, d * (a - e - (b - c) * f))
// clang-format on

#define APPLY(operands, formula, left)                                                             \
    {                                                                                              \
        Vector x[MOST_OPERANDS] = {{0}};                                                           \
        UNROLLED                                                                                   \
        for (int each = 0; each < operands; each++) x[each] = load(from[each] + i, left);          \
        __attribute__((unused)) Vector a = x[0], b = x[1], c = x[2], d = x[3], e = x[4], f = x[5]; \
        store(out + i, formula, left);                                                             \
    }

#define DEFINE_STRETCH(name, operands, cycles, formula)                          \
    static void name##_stretch(float *out, const float *const *in, long count) { \
        const float *from[operands];                                             \
        memcpy(from, in, sizeof from);                                           \
        long i = 0;                                                              \
        for (; i + LANES <= count; i += LANES) APPLY(operands, formula, LANES);  \
        if (i < count) APPLY(operands, formula, count - i);                      \
    }
FORMULAS(DEFINE_STRETCH)

#define LIST_FORMULA(name, operands, cycles, formula) {#name, name##_stretch, operands, cycles},
static const Formula formulas[] = {FORMULAS(LIST_FORMULA)};
static const Formula *const COPIED = &formulas[0];

// The result and the operands, along axes that are in the order of the result's memory and merged where all allow.
typedef struct {
    const Formula *formula;
    const Array *arrays;
    int count, rank;
    long size, shape[MOST_AXES], strides[1 + MOST_OPERANDS][MOST_AXES];
    // For a copy that transposes, the axis along which the operand is contiguous.
    int across;
} Walk;

static long stride_in(const Array *array, const Array *out, int axis) {
    int own = axis - (out->rank - array->rank);
    return own < 0 ? 0 : array->strides[own];
}

static void plan_walk(Walk *walk) {
    const Array *out = walk->arrays;
    int order[MOST_AXES], rank = 0;
    for (int axis = 0; axis < out->rank; axis++) {
        if (out->shape[axis] == 1) continue;
        int place = rank++;
        for (; place && labs(out->strides[order[place - 1]]) < labs(out->strides[axis]); place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    walk->rank = 0;
    walk->size = out->size;
    for (int place = 0; place < rank; place++) {
        long size = out->shape[order[place]];
        bool merges = walk->rank > 0;
        for (int each = 0; each < walk->count && merges; each++)
            merges = walk->strides[each][walk->rank - 1] == size * stride_in(&out[each], out, order[place]);
        if (merges) size *= walk->shape[--walk->rank];
        for (int each = 0; each < walk->count; each++)
            walk->strides[each][walk->rank] = stride_in(&out[each], out, order[place]);
        walk->shape[walk->rank++] = size;
    }
    if (walk->rank) return;
    walk->rank = 1;
    walk->shape[0] = 1;
    for (int each = 0; each < walk->count; each++) walk->strides[each][0] = 1;
}

static void gather(float *to, const Array *array, long at, long stride, long count) {
    if (stride == 0) {
        Vector same = splat(element(array->data, array->type, at));
        for (long i = 0; i < count; i += LANES) store(to + i, same, LANES);
    } else if (stride == 1) {
        for (long i = 0; i < count; i += LANES)
            store(to + i, elements(array->data, array->type, at + i, count - i), LANES);
    } else if (array->type == FLOAT32) {
        for (long i = 0; i < count; i++) to[i] = floats(array)[at + i * stride];
    } else {
        for (long i = 0; i < count; i++) to[i] = element(array->data, array->type, at + i * stride);
    }
}

static void scatter(const Array *array, long at, long stride, const float *from, long count) {
    uint16_t *halves = (uint16_t *)array->data + at;
    if (array->type == FLOAT32)
        for (long i = 0; i < count; i++) floats(array)[at + i * stride] = from[i];
    else if (stride == 1)
        for (long i = 0; i < count; i += LANES) store_bfloat16(halves + i, load(from + i, count - i), count - i);
    else
        for (long i = 0; i < count; i++) store_bfloat16(halves + i * stride, splat(from[i]), 1);
}

static void walk_part(const void *context, long task, int thread) {
    const Walk *walk = context;
    _Alignas(CACHE_LINE) float buffers[1 + MOST_OPERANDS][STRETCH];
    // What each buffer holds, so that a number or a repeated row is converted once.
    long held_at[1 + MOST_OPERANDS];
    long held[1 + MOST_OPERANDS] = {0};
    long index[MOST_AXES];
    long at[1 + MOST_OPERANDS] = {0};
    long position = task * ELEMENTS_OF_A_TASK;
    long left = lesser(ELEMENTS_OF_A_TASK, walk->size - position);
    int last = walk->rank - 1;
    for (int axis = last; axis >= 0; axis--) {
        index[axis] = position % walk->shape[axis];
        position /= walk->shape[axis];
        for (int each = 0; each < walk->count; each++) at[each] += index[axis] * walk->strides[each][axis];
    }
    while (left) {
        long count = lesser(lesser(left, STRETCH), walk->shape[last] - index[last]);
        float *places[1 + MOST_OPERANDS];
        for (int each = 0; each < walk->count; each++) {
            const Array *array = &walk->arrays[each];
            long stride = walk->strides[each][last];
            places[each] = array->type == FLOAT32 && stride == 1 ? floats(array) + at[each] : buffers[each];
            if (!each || places[each] != buffers[each] || (held[each] >= count && held_at[each] == at[each])) continue;
            gather(buffers[each], array, at[each], stride, count);
            held[each] = count;
            held_at[each] = at[each];
        }
        walk->formula->stretch(places[0], (const float *const *)places + 1, count);
        if (places[0] == buffers[0]) scatter(walk->arrays, at[0], walk->strides[0][last], buffers[0], count);
        left -= count;
        index[last] += count;
        for (int each = 0; each < walk->count; each++) at[each] += count * walk->strides[each][last];
        for (int axis = last; axis > 0 && index[axis] == walk->shape[axis]; axis--) {
            for (int each = 0; each < walk->count; each++)
                at[each] += walk->strides[each][axis - 1] - index[axis] * walk->strides[each][axis];
            index[axis] = 0;
            index[axis - 1]++;
        }
    }
}

// Rows shorter than a vector, such as points in space, are taken many at a time. The result must be contiguous.
#define SHORT_ROW 8
#define SHORT_ROWS (STRETCH / SHORT_ROW)
#define SHORT_ROWS_OF_A_TASK (8 * SHORT_ROWS)

static bool has_short_rows(const Walk *walk) {
    if (walk->rank != 2 || walk->shape[1] > SHORT_ROW) return false;
    for (int each = 0; each < walk->count; each++)
        if (walk->arrays[each].type != FLOAT32) return false;
    return walk->strides[0][0] == walk->shape[1] && walk->strides[0][1] == 1;
}

static void walk_short_rows(const void *context, long task, int thread) {
    const Walk *walk = context;
    _Alignas(CACHE_LINE) float buffers[1 + MOST_OPERANDS][STRETCH];
    long width = walk->shape[1], stop = lesser((task + 1) * SHORT_ROWS_OF_A_TASK, walk->shape[0]);
    for (long first = task * SHORT_ROWS_OF_A_TASK; first < stop; first += SHORT_ROWS) {
        long rows = lesser(SHORT_ROWS, stop - first);
        float *places[1 + MOST_OPERANDS];
        for (int each = 0; each < walk->count; each++) {
            long down = walk->strides[each][0], across = walk->strides[each][1];
            float *from = places[each] = floats(&walk->arrays[each]) + first * down;
            if (down == width && across == 1) continue;
            places[each] = buffers[each];
            for (long column = 0; column < width; column++)
                for (long row = 0; row < rows; row++)
                    buffers[each][row * width + column] = from[row * down + column * across];
        }
        walk->formula->stretch(places[0], (const float *const *)places + 1, rows * width);
    }
}

// to[row * to_stride + column] = from[column * from_stride + row]
static void transpose_into(float *to, long to_stride, const float *from, long from_stride, long rows, long columns) {
    for (long column = 0; column < columns; column += LANES) {
        for (long row = 0; row < rows; row += LANES) {
            Vector square[LANES];
            UNROLLED
            for (int i = 0; i < LANES; i++)
                square[i] = load(from + lesser(column + i, columns - 1) * from_stride + row, rows - row);
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                if (row + i < rows) store(to + (row + i) * to_stride + column, square[i], columns - column);
        }
    }
}

#define TRANSPOSED_ROWS 32

static void transpose_part(const void *context, long task, int thread) {
    const Walk *walk = context;
    int last = walk->rank - 1, across = walk->across;
    long bands = parts_of(walk->shape[across], TRANSPOSED_ROWS);
    long row = task % bands * TRANSPOSED_ROWS;
    long rest = task / bands;
    float *to = floats(&walk->arrays[0]) + row * walk->strides[0][across];
    const float *from = floats(&walk->arrays[1]) + row;
    for (int axis = last - 1; axis >= 0; axis--) {
        if (axis == across) continue;
        long index = rest % walk->shape[axis];
        to += index * walk->strides[0][axis];
        from += index * walk->strides[1][axis];
        rest /= walk->shape[axis];
    }
    long rows = lesser(TRANSPOSED_ROWS, walk->shape[across] - row);
    transpose_into(to, walk->strides[0][across], from, walk->strides[1][last], rows, walk->shape[last]);
}

static bool is_transposing(Walk *walk) {
    int last = walk->rank - 1;
    if (walk->formula != COPIED || walk->arrays[0].type != FLOAT32 || walk->arrays[1].type != FLOAT32) return false;
    if (walk->strides[0][last] != 1 || walk->strides[1][last] == 1 || walk->strides[1][last] == 0) return false;
    for (walk->across = 0; walk->across < last; walk->across++)
        if (walk->strides[1][walk->across] == 1)
            return walk->shape[walk->across] * walk->shape[last] >= LANES * LANES / 4;
    return false;
}

// The first array takes the result. It may be one of the operands, but must not overlap any in another way.
static void apply_formula(const Formula *formula, const Array *arrays) {
    if (!arrays->size) return;
    Walk walk;
    walk.formula = formula;
    walk.arrays = arrays;
    walk.count = 1 + formula->operands;
    plan_walk(&walk);
    int threads = threads_for(walk.size * formula->cycles);
    if (has_short_rows(&walk))
        return in_parallel(threads, parts_of(walk.shape[0], SHORT_ROWS_OF_A_TASK), walk_short_rows, &walk);
    if (!is_transposing(&walk)) return in_parallel(threads, parts_of(walk.size, ELEMENTS_OF_A_TASK), walk_part, &walk);
    long rows = walk.shape[walk.across];
    long matrices = walk.size / rows / walk.shape[walk.rank - 1];
    in_parallel(threads, matrices * parts_of(rows, TRANSPOSED_ROWS), transpose_part, &walk);
}

// Makes `array` a contiguous float32 copy, which the caller frees. Returns null if there is no room.
static void *widen(Array *array) {
    Array pair[2] = {*array, *array};
    if (!(pair[0].data = allocate(array->size * sizeof(float)))) return NULL;
    pair[0].type = FLOAT32;
    make_contiguous(&pair[0]);
    apply_formula(COPIED, pair);
    *array = pair[0];
    return array->data;
}

static bool copy(const Array *arguments) {
    apply_formula(COPIED, arguments);
    return true;
}

// Products with a sparse matrix. Each row of a result adds its terms in the order of the entries, on one thread.
// An entry whose index is out of range is passed over.

// The rows of the dense operand lie anywhere in memory, so each is asked for this many entries before its turn.
#define ENTRIES_AHEAD 16
#define VECTORS_AT_ONCE 4
#define ENTRIES_AT_ONCE 1024
#define ROWS_OF_A_TASK 512

typedef enum { UNSORTED, SORTED, COMPRESSED } RowOrder;

typedef struct {
    float *out;
    const int64_t *rows, *columns;
    const float *values, *dense;
    long count, height, depth, width, rows_of_a_task;
    RowOrder order;
} SparseProduct;

INLINE bool is_below(int64_t index, long size) { return (uint64_t)index < (uint64_t)size; }

INLINE void ask_for(const float *matrix, int64_t row, long height, long width) {
    if (!is_below(row, height)) return;
    const char *start = (const char *)(matrix + row * width);
    for (long at = 0; at < lesser(width * 4, 8 * CACHE_LINE); at += CACHE_LINE) __builtin_prefetch(start + at);
}

// The first entry whose row is not before `row`.
static long first_entry(const SparseProduct *p, long row) {
    if (p->order == COMPRESSED) return greater(0, lesser(p->rows[row], p->count));
    long low = 0;
    for (long high = p->count; low < high;) {
        long middle = low + (high - low) / 2;
        if (p->rows[middle] < row) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Some columns of one row of the result. `left` of them remain from `column` on.
INLINE void sum_entries(const SparseProduct *p, float *out, long start, long stop, long column, long left) {
    Vector sums[VECTORS_AT_ONCE] = {0};
    for (long entry = start; entry < stop; entry++) {
        if (!column && entry + ENTRIES_AHEAD < p->count)
            ask_for(p->dense, p->columns[entry + ENTRIES_AHEAD], p->depth, p->width);
        if (!is_below(p->columns[entry], p->depth)) continue;
        const float *x = p->dense + p->columns[entry] * p->width + column;
        Vector value = splat(p->values[entry]);
        UNROLLED for (int v = 0; v < VECTORS_AT_ONCE; v++)
            if (left > v * LANES) sums[v] = fused(value, load(x + v * LANES, left - v * LANES), sums[v]);
    }
    UNROLLED for (int v = 0; v < VECTORS_AT_ONCE; v++)
        if (left > v * LANES) store(out + column + v * LANES, sums[v], left - v * LANES);
}

static void ordered_rows_task(const void *context, long index, int thread) {
    const SparseProduct *p = context;
    long row = index * p->rows_of_a_task, end = lesser(row + p->rows_of_a_task, p->height);
    long span = VECTORS_AT_ONCE * LANES;
    for (long start = first_entry(p, row), stop; row < end; row++, start = stop) {
        stop = p->order == COMPRESSED ? first_entry(p, row + 1) : start;
        while (p->order == SORTED && stop < p->count && p->rows[stop] <= row) stop++;
        long column = 0;
        for (; column + span <= p->width; column += span) sum_entries(p, p->out + row * p->width, start, stop, column, span);
        if (column < p->width) sum_entries(p, p->out + row * p->width, start, stop, column, p->width - column);
    }
}

// Looks through all the entries for those of its own rows.
static void unsorted_rows_task(const void *context, long index, int thread) {
    const SparseProduct *p = context;
    long first = index * p->rows_of_a_task, rows = lesser(p->rows_of_a_task, p->height - first), width = p->width;
    memset(p->out + first * width, 0, rows * width * sizeof(float));
    for (long entry = 0; entry < p->count;) {
        long own[ENTRIES_AT_ONCE], found = 0;
        for (; entry < p->count && found < ENTRIES_AT_ONCE; entry++) {
            own[found] = entry;
            found += ((uint64_t)p->rows[entry] - first < (uint64_t)rows) & is_below(p->columns[entry], p->depth);
        }
        for (long at = 0; at < found; at++) {
            if (at + ENTRIES_AHEAD < found) {
                ask_for(p->dense, p->columns[own[at + ENTRIES_AHEAD]], p->depth, width);
                ask_for(p->out, p->rows[own[at + ENTRIES_AHEAD]], p->height, width);
            }
            float *out = p->out + p->rows[own[at]] * width;
            const float *x = p->dense + p->columns[own[at]] * width;
            Vector value = splat(p->values[own[at]]);
            EACH_VECTOR(i, left, width) {
                store(out + i, fused(value, load(x + i, left), load(out + i, left)), left);
            }
        }
    }
}

// out, rows or their offsets, columns, values, dense, the order of the rows
static bool sparse_multiply(const Array *arguments) {
    SparseProduct p = {
        floats(arguments), (const int64_t *)arguments[1].data, (const int64_t *)arguments[2].data,
        floats(&arguments[3]), floats(&arguments[4]), arguments[3].size, arguments[0].shape[0],
        arguments[4].shape[0], arguments[0].shape[1], ROWS_OF_A_TASK, (RowOrder)arguments[5].number,
    };
    if (!arguments[0].size) return true;
    int threads = threads_for((double)(p.count + p.height) * greater(p.width, LANES) / 4);
    if (p.order == UNSORTED) p.rows_of_a_task = parts_of(p.height, threads);
    Task *task = p.order == UNSORTED ? unsorted_rows_task : ordered_rows_task;
    in_parallel(threads, parts_of(p.height, p.rows_of_a_task), task, &p);
    return true;
}

static void sampled_task(const void *context, long index, int thread) {
    const Array *arguments = context, *first = &arguments[3], *second = &arguments[4];
    const int64_t *rows = (const int64_t *)arguments[1].data, *columns = (const int64_t *)arguments[2].data;
    long count = arguments[0].size, width = first->shape[1];
    for (long entry = index * ENTRIES_AT_ONCE; entry < lesser((index + 1) * ENTRIES_AT_ONCE, count); entry++) {
        if (entry + ENTRIES_AHEAD < count) {
            ask_for(floats(first), rows[entry + ENTRIES_AHEAD], first->shape[0], width);
            ask_for(floats(second), columns[entry + ENTRIES_AHEAD], second->shape[0], width);
        }
        Vector sum = {0};
        if (is_below(rows[entry], first->shape[0]) && is_below(columns[entry], second->shape[0])) {
            const float *x = floats(first) + rows[entry] * width, *y = floats(second) + columns[entry] * width;
            EACH_VECTOR(i, left, width) {
                sum = fused(load(x + i, left), load(y + i, left), sum);
            }
        }
        floats(arguments)[entry] = sum_of_lanes(sum);
    }
}

// out, rows, columns, two matrices. For each entry, the product of its row of the first and its column's of the second.
static bool sampled_multiply(const Array *arguments) {
    double cycles = (double)arguments[0].size * greater(arguments[3].shape[1], LANES) / 4;
    in_parallel(threads_for(cycles), parts_of(arguments[0].size, ENTRIES_AT_ONCE), sampled_task, arguments);
    return true;
}

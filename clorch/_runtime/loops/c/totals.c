// Sums down the columns of contiguous matrices. Rows are added in runs and blocks that depend only on the shape.

#define RUN_ROWS 32
#define MOST_BLOCKS 32
#define TOTAL_COLUMNS 1024

typedef struct {
    const Array *arguments;
    long rows, width, block_rows, bands;
    double *partial;
} Totals;

INLINE void add_run(const Totals *totals, double *partial, long start, long stop, long column, long left) {
    const Array *arguments = totals->arguments;
    const float *x = floats(&arguments[1]);
    const float *centre = floats(&arguments[2]);
    const float *other = floats(&arguments[3]);
    const float *row_centres = floats(&arguments[5]);
    const float *row_scales = floats(&arguments[6]);
    bool squares = arguments[4].number;
    Vector shift = centre ? load(centre + column, left) : splat(0);
    Vector sum = {0};
    for (long row = start; row < stop; row++) {
        Vector term = load(x + row * totals->width + column, left) - shift;
        if (row_centres) term -= row_centres[row];
        if (row_scales) term *= row_scales[row];
        sum += squares ? term * term : other ? term * load(other + row * totals->width + column, left) : term;
    }
    for (int lane = 0; lane < lesser(left, LANES); lane++) partial[column + lane] += sum[lane];
}

static void totals_task(const void *context, long task, int thread) {
    const Totals *totals = context;
    long block = task / totals->bands;
    long first = task % totals->bands * TOTAL_COLUMNS;
    long last = lesser(first + TOTAL_COLUMNS, totals->width);
    long stop = lesser((block + 1) * totals->block_rows, totals->rows);
    double *partial = totals->partial + block * totals->width;
    memset(partial + first, 0, (last - first) * sizeof(double));
    for (long row = block * totals->block_rows; row < stop; row += RUN_ROWS) {
        long column = first, end = lesser(row + RUN_ROWS, stop);
        for (; column + LANES <= last; column += LANES) add_run(totals, partial, row, end, column, LANES);
        if (column < last) add_run(totals, partial, row, end, column, last - column);
    }
}

// out, x, centre, other, squares, row_centres, row_scales.
// A term is (x - centre - row_centre) * row_scale, times itself or `other`, leaving out whatever is absent.
static bool total_columns(const Array *arguments) {
    Totals totals = {arguments, .width = arguments[0].size};
    if (!totals.width) return true;
    totals.rows = arguments[1].size / totals.width;
    totals.bands = parts_of(totals.width, TOTAL_COLUMNS);
    totals.block_rows = greater(2, parts_of(totals.rows, MOST_BLOCKS * RUN_ROWS)) * RUN_ROWS;
    long blocks = parts_of(totals.rows, totals.block_rows);
    if (!(totals.partial = allocate(blocks * totals.width * sizeof(double)))) return false;
    in_parallel(threads_for(arguments[1].size * 0.5), blocks * totals.bands, totals_task, &totals);
    for (long block = 1; block < blocks; block++)
        for (long column = 0; column < totals.width; column++)
            totals.partial[column] += totals.partial[block * totals.width + column];
    for (long column = 0; column < totals.width; column++)
        floats(arguments)[column] = blocks ? totals.partial[column] : 0;
    free(totals.partial);
    return true;
}

typedef struct {
    const Array *array;
    long length;
    float *partial;
} Squares;

static void squares_task(const void *context, long task, int thread) {
    const Squares *squares = context;
    const float *x = floats(squares->array) + task * squares->length;
    long count = lesser(squares->length, squares->array->size - task * squares->length);
    squares->partial[task] = ROW_TOTAL(count, load(x + i, left) * load(x + i, left));
}

// out, place, x
static bool total_squares(const Array *arguments) {
    float partial[MOST_BLOCKS];
    long size = arguments[2].size;
    Squares squares = {&arguments[2], greater(4, parts_of(size, MOST_BLOCKS * LONG_SUM)) * LONG_SUM, partial};
    long blocks = parts_of(size, squares.length);
    in_parallel(threads_for(size * 0.4), blocks, squares_task, &squares);
    double total = 0;
    for (long block = 0; block < blocks; block++) total += partial[block];
    floats(arguments)[(long)arguments[1].number] = total;
    return true;
}

// out, indices, rows. Adds each row to the one of `out` that its index names, in order. A bad index is passed over.
static bool add_rows(const Array *arguments) {
    long count = arguments[1].size;
    long height = arguments[0].shape[0];
    long width = height ? arguments[0].size / height : 0;
    for (long row = 0; row < count; row++) {
        int64_t index = ((const int64_t *)arguments[1].data)[row];
        if (index < -height || index >= height) continue;
        float *out = floats(arguments) + (index < 0 ? index + height : index) * width;
        float *x = ROW(2);
        EACH_VECTOR(i, left, width) {
            store(out + i, load(out + i, left) + load(x + i, left), left);
        }
    }
    return true;
}

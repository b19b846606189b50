// Softmax and normalization, along the last axis of contiguous arrays.

#define ROW_TASK_ELEMENTS 4096
#define EACH_VECTOR(i, left, count) for (long i = 0, left = count; left > 0; i += LANES, left -= LANES)

// Beyond this many elements, a sum moves its lanes to a wider total. Rounding grows with the terms of one lane.
#define LONG_SUM (128 * LANES)

// The sum over a row of `term`, a formula of `i` and `left`.
#define ROW_TOTAL(count, term)                                                              \
    ({                                                                                      \
        double total_ = 0;                                                                  \
        for (long start_ = 0; start_ < (count); start_ += LONG_SUM) {                       \
            Vector lanes_ = {0};                                                            \
            long i = start_, stop_ = lesser(count, start_ + LONG_SUM);                      \
            for (const long left = LANES; i + LANES <= stop_; i += LANES) lanes_ += (term); \
            const long left = stop_ - i;                                                    \
            if (left) lanes_ += choose(lanes_within(left), (term), splat(0));               \
            total_ += sum_of_lanes(lanes_);                                                 \
        }                                                                                   \
        (float)total_;                                                                      \
    })

typedef void RowLoop(const Array *arguments, long row, long width);

typedef struct {
    RowLoop *loop;
    const Array *arguments;
    long rows, width, rows_of_a_task;
} Rows;

static void rows_task(const void *context, long task, int thread) {
    const Rows *rows = context;
    long start = task * rows->rows_of_a_task;
    long stop = lesser(start + rows->rows_of_a_task, rows->rows);
    for (long row = start; row < stop; row++) rows->loop(rows->arguments, row, rows->width);
}

// The first argument decides the number of rows.
static bool each_row(RowLoop *loop, const Array *arguments, long width, double cycles) {
    if (!arguments->size) return true;
    Rows rows = {loop, arguments, arguments->size / width, width, parts_of(ROW_TASK_ELEMENTS, width)};
    int threads = threads_for((width + 32) * rows.rows * cycles);
    in_parallel(threads, parts_of(rows.rows, rows.rows_of_a_task), rows_task, &rows);
    return true;
}

#define ROW(argument) (floats(&arguments[argument]) + row * width)

INLINE float largest_of(const float *x, long width) {
    Vector largest = splat(-INFINITY);
    EACH_VECTOR(i, left, width) {
        largest = larger(choose(lanes_within(left), load(x + i, left), largest), largest);
    }
    return largest_lane(largest);
}

// Stores exp(x - shift), and returns the sum.
INLINE float store_weights(float *out, const float *x, float shift, long width) {
    return ROW_TOTAL(width, ({
                         Vector weight = exponential(load(x + i, left) - shift);
                         store(out + i, weight, left);
                         weight;
                     }));
}

static void softmax_row(const Array *arguments, long row, long width) {
    float *out = ROW(0);
    float *x = ROW(1);
    float inverse = 1 / store_weights(out, x, largest_of(x, width), width);
    EACH_VECTOR(i, left, width) {
        store(out + i, load(out + i, left) * inverse, left);
    }
}

static void log_softmax_row(const Array *arguments, long row, long width) {
    float *out = ROW(0);
    float *x = ROW(1);
    float largest = largest_of(x, width);
    float logarithm = logf(ROW_TOTAL(width, exponential(load(x + i, left) - largest)));
    EACH_VECTOR(i, left, width) {
        store(out + i, load(x + i, left) - largest - logarithm, left);
    }
}

static void softmax_gradient_row(const Array *arguments, long row, long width) {
    float *out = ROW(0), *grad = ROW(1), *result = ROW(2);
    float total = ROW_TOTAL(width, load(grad + i, left) * load(result + i, left));
    EACH_VECTOR(i, left, width) {
        store(out + i, load(result + i, left) * (load(grad + i, left) - total), left);
    }
}

static void log_softmax_gradient_row(const Array *arguments, long row, long width) {
    float *out = ROW(0);
    float *grad = ROW(1);
    float *result = ROW(2);
    float total = ROW_TOTAL(width, load(grad + i, left));
    EACH_VECTOR(i, left, width) {
        store(out + i, load(grad + i, left) - exponential(load(result + i, left)) * total, left);
    }
}

// x, out, divisor
static void total_row(const Array *arguments, long row, long width) {
    const float *x = ROW(0);
    float total = 0;
    if (width > SHORT_ROW) total = ROW_TOTAL(width, load(x + i, left));
    else
        for (long i = 0; i < width; i++) total += x[i];
    floats(&arguments[1])[row] = total / arguments[2].rounded;
}

static bool total_rows(const Array *arguments) {
    return each_row(total_row, arguments, arguments[0].size / greater(arguments[1].size, 1), 0.4);
}
static bool softmax(const Array *arguments) { return each_row(softmax_row, arguments, last_size(arguments), 2); }
static bool log_softmax(const Array *arguments) {
    return each_row(log_softmax_row, arguments, last_size(arguments), 2);
}
static bool softmax_gradient(const Array *arguments) {
    return each_row(softmax_gradient_row, arguments, last_size(arguments), 1);
}
static bool log_softmax_gradient(const Array *arguments) {
    return each_row(log_softmax_gradient_row, arguments, last_size(arguments), 2);
}

// out, mean, scale, input, weight, bias, eps. With no `mean` the rows are not centred.
static void normalize_row(const Array *arguments, long row, long width) {
    float *out = ROW(0);
    float *x = ROW(3);
    float *weight = floats(&arguments[4]);
    float *bias = floats(&arguments[5]);
    float mean = 0;
    if (arguments[1].data) {
        // Measured from the first element, the mean of equal ones is exact.
        float origin = isfinite(x[0]) ? x[0] : 0;
        mean = floats(&arguments[1])[row] = ROW_TOTAL(width, load(x + i, left) - origin) / width + origin;
    }
    float variance = ROW_TOTAL(width, (load(x + i, left) - mean) * (load(x + i, left) - mean)) / width;
    float scale = floats(&arguments[2])[row] = 1 / sqrtf(variance + arguments[6].rounded);
    EACH_VECTOR(i, left, width) {
        Vector result = (load(x + i, left) - mean) * scale;
        if (weight) result *= load(weight + i, left);
        store(out + i, bias ? result + load(bias + i, left) : result, left);
    }
}

static bool normalize(const Array *arguments) {
    return each_row(normalize_row, arguments, arguments[0].size / greater(arguments[2].size, 1), 1.5);
}

// out, mean, scale, input, weight, grad
static void normalize_gradient_row(const Array *arguments, long row, long width) {
    float *out = ROW(0);
    float *x = ROW(3);
    float *weight = floats(&arguments[4]);
    float *grad = ROW(5);
    float mean = arguments[1].data ? floats(&arguments[1])[row] : 0;
    float scale = floats(&arguments[2])[row];
#define INNER (weight ? load(grad + i, left) * load(weight + i, left) : load(grad + i, left))
#define STANDARD ((load(x + i, left) - mean) * scale)
    float level = arguments[1].data ? ROW_TOTAL(width, INNER) / width : 0;
    float slope = ROW_TOTAL(width, INNER * STANDARD) / width;
    EACH_VECTOR(i, left, width) {
        store(out + i, scale * (INNER - level - STANDARD * slope), left);
    }
}

static bool normalize_gradient(const Array *arguments) {
    return each_row(normalize_gradient_row, arguments, arguments[0].size / greater(arguments[2].size, 1), 1.5);
}

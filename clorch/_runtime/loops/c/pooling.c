// Max pooling of (image, row, column, channel) arrays. Every window must meet the image.
// The arguments are the result, the winning places, the image, and the geometry of the rows and of the columns.

typedef struct {
    int64_t size, kernel, stride, padding, dilation, windows;
} Axis;

// The position that a window's tap reads, or -1 in the padding.
INLINE long position_of(const Axis *axis, long window, long tap) {
    long position = window * axis->stride + tap * axis->dilation - axis->padding;
    return position >= 0 && position < axis->size ? position : -1;
}

#define MOST_TAPS 128

// Lists the offsets and the places of a window's taps that lie in the image, and returns how many do.
static int list_taps(long *offsets, int *places, const Axis *axes, long row, long column, long channels) {
    int count = 0;
    for (long down = 0; down < axes[0].kernel; down++) {
        for (long across = 0; across < axes[1].kernel; across++) {
            long y = position_of(&axes[0], row, down);
            long x = position_of(&axes[1], column, across);
            if (y >= 0 && x >= 0) {
                offsets[count] = (y * axes[1].size + x) * channels;
                places[count++] = down * axes[1].kernel + across;
            }
        }
    }
    return count;
}

INLINE void pool_image(const Array *arguments, long image, const bool is_gradient) {
    const Axis *axes = (const Axis *)arguments[3].data;
    long channels = last_size(arguments);
    long pixels = axes[0].size * axes[1].size;
    long offsets[MOST_TAPS];
    long at = image * axes[0].windows * axes[1].windows * channels;
    float *pooled = floats(&arguments[0]);
    float *whole = floats(&arguments[2]) + image * pixels * channels;
    uint8_t *winners = (uint8_t *)arguments[1].data;
    int places[MOST_TAPS];
    if (is_gradient) memset(whole, 0, pixels * channels * sizeof(float));
    for (long row = 0; row < axes[0].windows; row++) {
        for (long column = 0; column < axes[1].windows; column++, at += channels) {
            int taps = list_taps(offsets, places, axes, row, column, channels);
            EACH_VECTOR(i, left, channels) {
                if (is_gradient) {
                    Vector grad = load(pooled + at + i, left);
                    Integers winner = load_bytes(winners + at + i, left);
                    for (int tap = 0; tap < taps; tap++) {
                        float *to = whole + offsets[tap] + i;
                        store(to, load(to, left) + choose(winner == places[tap], grad, splat(0)), left);
                    }
                    continue;
                }
                Vector best = load(whole + offsets[0] + i, left);
                Integers winner = places[0] + (Integers){0};
                for (int tap = 1; tap < taps; tap++) {
                    Vector x = load(whole + offsets[tap] + i, left);
                    Integers is_better = (x > best) | (x != x);
                    best = choose(is_better, x, best);
                    winner = (is_better & places[tap]) | (~is_better & winner);
                }
                store(pooled + at + i, best, left);
                store_bytes(winners + at + i, winner, left);
            }
        }
    }
}

static void pool_task(const void *context, long image, int thread) { pool_image(context, image, false); }
static void pool_gradient_task(const void *context, long image, int thread) { pool_image(context, image, true); }

static bool each_image(Task *task, const Array *arguments) {
    in_parallel(threads_for(arguments[2].size), arguments[0].shape[0], task, arguments);
    return true;
}

static bool max_pool(const Array *arguments) { return each_image(pool_task, arguments); }

// The result's gradient is read, and the image's is written.
static bool max_pool_gradient(const Array *arguments) { return each_image(pool_gradient_task, arguments); }

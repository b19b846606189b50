// The innermost parts of a matrix product.
//
// The left matrix is read where it lies, at `rows[i] + steps[k]`. That covers any strides, and a convolution's
// overlapping patches, with no copy. The right one is first packed into a panel, a few vectors wide.

#define TILE_ROWS 6
#define TILE_VECTORS (MANY_REGISTERS ? 4 : 2)
#define PANEL (TILE_VECTORS * LANES)

typedef struct {
    // out = addend + left @ panel. `addend` may be null, or `out` itself.
    float *out;
    const float *addend, *left, *panel;
    long out_stride, addend_stride, panel_stride;
    const long *rows, *steps;
    long height, depth, width;
    // The addresses of cache lines to fetch meanwhile, for the next panel. Their number is a multiple of `depth`.
    const char **ahead;
    long ahead_count;
} Block;

// Adds one row of the panel, times one column of the left matrix, to the sums from `chain` on.
INLINE void add_products(
    Vector sums[][TILE_VECTORS], int chain, const float *rows[], long step, const float *panel, const int height,
    const int vectors
) {
    Vector right[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < vectors; v++) right[v] = load(panel + v * LANES, LANES);
    UNROLLED
    for (int i = 0; i < height; i++) {
        Vector left = splat(rows[i][step]);
        UNROLLED
        for (int v = 0; v < vectors; v++) sums[i][chain + v] = fused(left, right[v], sums[i][chain + v]);
    }
}

// A narrow tile has registers for two sums of each element, which need not wait for each other and round less.
INLINE void multiply_tile(const Block *block, long first, const int height, const int vectors, const char **ahead) {
    long count = lesser(height, block->height - first);
    long width = block->width;
    const float *rows[TILE_ROWS], *panel = block->panel;
    float *out = block->out + first * block->out_stride;
    Vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int i = 0; i < height; i++) {
        rows[i] = block->left + block->rows[first + lesser(i, count - 1)];
        UNROLLED
        for (int v = 0; v < TILE_VECTORS; v++) sums[i][v] = splat(0);
        UNROLLED
        for (int v = 0; v < vectors; v++) __builtin_prefetch(out + i * block->out_stride + v * LANES, 1);
    }
    const int second = 2 * vectors <= TILE_VECTORS ? vectors : 0;
    const long *step = block->steps, *end = step + block->depth, stride = block->panel_stride;
    for (; step + 1 < end; step += 2, panel += 2 * stride) {
        if (ahead) __builtin_prefetch(*ahead++, 0, 2);
        add_products(sums, 0, rows, step[0], panel, height, vectors);
        if (ahead) __builtin_prefetch(*ahead++, 0, 2);
        add_products(sums, second, rows, step[1], panel + stride, height, vectors);
    }
    if (step < end) add_products(sums, 0, rows, *step, panel, height, vectors);
    const float *addend = block->addend;
    long out_stride = block->out_stride;
    long addend_stride = block->addend_stride;
    UNROLLED
    for (int i = 0; i < height; i++) {
        if (i >= count) break;
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            long left = v < vectors - 1 ? LANES : width - v * LANES;
            if (second) sums[i][v] += sums[i][second + v];
            if (addend) sums[i][v] += load(addend + (first + i) * addend_stride + v * LANES, left);
            store(out + i * out_stride + v * LANES, sums[i][v], left);
        }
    }
}

INLINE void multiply_tiles(const Block *block, const int vectors) {
    long first = 0;
    for (long line = 0; line < block->ahead_count && block->height - first > 4;
         line += block->depth, first += TILE_ROWS) {
        if (!block->ahead) __builtin_unreachable();
        multiply_tile(block, first, TILE_ROWS, vectors, block->ahead + line);
    }
    for (; block->height - first > 4; first += TILE_ROWS) multiply_tile(block, first, TILE_ROWS, vectors, NULL);
    if (block->height - first > 2) multiply_tile(block, first, 4, vectors, NULL);
    else if (block->height > first) multiply_tile(block, first, 2, vectors, NULL);
}

// The panel's rows must be readable up to a whole number of vectors.
static void multiply_block(const Block *block) {
    long vectors = parts_of(block->width, LANES);
    if (vectors == 1) multiply_tiles(block, 1);
    else if (vectors == 2) multiply_tiles(block, 2);
    else if (vectors == 3 && MANY_REGISTERS) multiply_tiles(block, TILE_VECTORS - 1);
    else multiply_tiles(block, TILE_VECTORS);
}

// A matrix whose element (k, n) is at `steps[k] + columns[n]`.
typedef struct {
    const char *data;
    Type type;
    const long *steps, *columns;
    long depth, width;
} Source;

static bool has_stride(const long *offsets, long count, long stride) {
    bool has = true;
    for (long i = 1; i < count; i++) has &= offsets[i] - offsets[i - 1] == stride;
    return has;
}

INLINE void pack_transposing(float *panel, long stride, const Source *source, const Type type) {
    for (long n = 0; n < source->width; n += LANES) {
        const char *columns[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++) {
            columns[i] =
                source->data + (source->columns[lesser(n + i, source->width - 1)] + source->steps[0]) * bytes_of(type);
        }
        long k = 0, depth = source->depth;
        Vector square[LANES];
        for (; k + LANES <= depth; k += LANES) {
            UNROLLED
            for (int i = 0; i < LANES; i++) square[i] = elements(columns[i], type, k, LANES);
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++) store(panel + (k + i) * stride + n, square[i], LANES);
        }
        if (k == depth) continue;
        for (int i = 0; i < LANES; i++) square[i] = elements(columns[i], type, k, depth - k);
        transpose(square);
        for (int i = 0; k + i < depth; i++) store(panel + (k + i) * stride + n, square[i], LANES);
    }
}

// Fills `depth` rows, each up to a whole number of vectors.
static void pack_panel(float *panel, long stride, const Source *source) {
    const char *data = source->data;
    long width = source->width;
    Type type = source->type;
    if (has_stride(source->columns, width, 1)) {
        for (long k = 0; k < source->depth; k++)
            for (long n = 0, at = source->steps[k] + source->columns[0]; n < width; n += LANES)
                store(panel + k * stride + n, elements(data, type, at + n, width - n), LANES);
    } else if (has_stride(source->columns, width, 0)) {
        for (long k = 0; k < source->depth; k++)
            for (long n = 0; n < width; n += LANES)
                store(panel + k * stride + n, splat(element(data, type, source->steps[k] + source->columns[0])), LANES);
    } else if (has_stride(source->steps, source->depth, 1)) {
        if (type == FLOAT32) pack_transposing(panel, stride, source, FLOAT32);
        else if (type == BFLOAT16) pack_transposing(panel, stride, source, BFLOAT16);
        else pack_transposing(panel, stride, source, BYTE);
    } else {
        for (long k = 0; k < source->depth; k++) {
            float *row = panel + k * stride;
            const char *start = data + source->steps[k] * bytes_of(type);
            store(row + (width - 1) / LANES * LANES, splat(0), LANES);
            if (type == FLOAT32)
                for (long n = 0; n < width; n++) row[n] = element(start, FLOAT32, source->columns[n]);
            else
                for (long n = 0; n < width; n++) row[n] = element(start, type, source->columns[n]);
        }
    }
}

// With only a few rows on the left, packing would take longer than the product. Both matrices are then read along
// the summed axis, which must be contiguous.

#define DOT_COLUMNS 4
#define DOT_ROWS (MANY_REGISTERS ? 4 : 2)

typedef struct {
    float *out;
    const float *addend, *left;
    const char *right;
    Type type;
    long out_stride, left_stride, right_stride, height, depth, width;
} Dots;

INLINE void dot_tile(const Dots *dots, long row, long column, const int height, const Type type) {
    long count = lesser(height, dots->height - row);
    long width = lesser(DOT_COLUMNS, dots->width - column);
    long depth = dots->depth;
    long ahead = 2 * DOT_COLUMNS * dots->right_stride * bytes_of(type);
    const float *lefts[DOT_ROWS];
    const char *rights[DOT_COLUMNS];
    Vector sums[DOT_ROWS][DOT_COLUMNS] = {{{0}}};
    UNROLLED
    for (int i = 0; i < height; i++) lefts[i] = dots->left + (row + lesser(i, count - 1)) * dots->left_stride;
    UNROLLED
    for (int j = 0; j < DOT_COLUMNS; j++) {
        rights[j] = dots->right + (column + lesser(j, width - 1)) * dots->right_stride * bytes_of(type);
    }
#define ADD_PRODUCTS(left)                                                                                \
    UNROLLED                                                                                              \
    for (int j = 0; j < DOT_COLUMNS; j++) {                                                               \
        Vector right = elements(rights[j], type, k, left);                                                \
        __builtin_prefetch(rights[j] + k * bytes_of(type) + ahead, 0, 2);                                 \
        UNROLLED                                                                                          \
        for (int i = 0; i < height; i++) sums[i][j] = fused(load(lefts[i] + k, left), right, sums[i][j]); \
    }
    long k = 0;
    for (; k + LANES <= depth; k += LANES) ADD_PRODUCTS(LANES);
    if (k < depth) ADD_PRODUCTS(depth - k);
    UNROLLED
    for (int i = 0; i < height; i++) {
        UNROLLED
        for (int j = 0; j < DOT_COLUMNS; j++) {
            if (i >= count || j >= width) continue;
            float addend = dots->addend ? dots->addend[column + j] : 0;
            dots->out[(row + i) * dots->out_stride + column + j] = sum_of_lanes(sums[i][j]) + addend;
        }
    }
}

INLINE void dot_tiles(const Dots *dots, const Type type) {
    for (long column = 0; column < dots->width; column += DOT_COLUMNS) {
        long row = 0;
        for (; dots->height - row > 1; row += DOT_ROWS) dot_tile(dots, row, column, DOT_ROWS, type);
        if (row < dots->height) dot_tile(dots, row, column, 1, type);
    }
}

static void take_dots(const Dots *dots) {
    dots->type == FLOAT32 ? dot_tiles(dots, FLOAT32) : dot_tiles(dots, BFLOAT16);
}

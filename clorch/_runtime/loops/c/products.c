// Batched matrix products, in which rows, summed positions and columns may each be several axes.

#define BLOCK_DEPTH 128
#define BLOCK_HEIGHT 384
#define FEW_ROWS 6
// A few rows times a matrix that is contiguous along its rows take this many of those at a time, unpacked.
#define STREAMED_DEPTH 32
// A right matrix with more elements is taken to be in no cache.
#define LARGE_MATRIX 16384
#define DOTTED_DEPTH 16384
// A left matrix that is contiguous down its columns is packed too, in bands of this many rows.
#define BAND 48

typedef struct {
    const Array *out, *left, *right, *bias;
    int batch_rank;
    Axes rows, left_steps, right_steps, columns;
    long task_height, task_width, row_tasks, column_tasks;
    bool takes_dots, packs_left;
    float *scratch;
    long scratch_size;
} Product;

typedef struct {
    float *out;
    const float *left, *bias;
    const char *right;
    long row, height, column, width;
} Part;

static void dot_part(const Product *product, const Part *part) {
    long depth = product->left_steps.size;
    long bytes = bytes_of(product->right->type);
    long stride = product->columns.strides[0];
    take_dots(&(Dots){
        .out = part->out,
        .addend = part->bias,
        .left = part->left + part->row * product->rows.strides[0],
        .right = part->right + part->column * stride * bytes,
        .type = product->right->type,
        .out_stride = product->columns.size,
        .left_stride = product->rows.strides[0],
        .right_stride = stride,
        .height = part->height,
        .depth = depth,
        .width = part->width,
    });
}

static void pack_left(Block *block, float *packed, long *rows, long *steps) {
    for (long row = 0; row < block->height; row += BAND) {
        Source band = {(const char *)block->left,        FLOAT32, steps, rows + row, block->depth,
                       lesser(BAND, block->height - row)};
        pack_panel(packed + row * block->depth, BAND, &band);
    }
    for (long row = 0; row < block->height; row++) rows[row] = row / BAND * BAND * block->depth + row % BAND;
    for (long k = 0; k < block->depth; k++) steps[k] = k * BAND;
    block->left = packed;
}

// Lists the cache lines from which the panel at `k` and `column` is packed, if its rows or its columns are contiguous.
static void
look_ahead(Block *block, const Product *product, const char *right, long k, long depth, long column, long width) {
    long bytes = bytes_of(product->right->type);
    long starts[BLOCK_DEPTH];
    long count = 0;
    bool has_rows = is_run(&product->columns);
    if (!has_rows && !is_run(&product->right_steps)) return;
    list_offsets(
        starts, has_rows ? &product->right_steps : &product->columns, has_rows ? k : column, has_rows ? depth : width
    );
    right += (has_rows ? column : k) * bytes;
    for (long run = 0, length = (has_rows ? width : depth) * bytes; run < (has_rows ? depth : width); run++)
        for (long at = 0; at < length; at += CACHE_LINE) block->ahead[count++] = right + starts[run] * bytes + at;
    while (count % block->depth) block->ahead[count++] = right;
    block->ahead_count = count;
}

static void multiply_part(const Product *product, const Part *part, float *scratch) {
    long rows[BLOCK_HEIGHT], left_steps[BLOCK_DEPTH], right_steps[BLOCK_DEPTH], columns[PANEL];
    long depth = product->left_steps.size;
    long stride = product->columns.size;
    bool streams = product->rows.size <= 4 * FEW_ROWS && is_run(&product->columns) && product->right_steps.rank == 1;
    const char *ahead[(TILE_VECTORS + 2) * BLOCK_DEPTH];
    bool is_large = depth * stride > LARGE_MATRIX;
    long even_depth = parts_of(depth, parts_of(depth, BLOCK_DEPTH) * LANES) * LANES;
    long block_depth = streams && depth * stride > 16 * LARGE_MATRIX ? STREAMED_DEPTH : even_depth;
    for (long k = 0; k < depth; k += block_depth) {
        Block block = {
            .left = part->left, .out_stride = stride, .rows = rows, .steps = left_steps, .height = part->height
        };
        block.depth = lesser(block_depth, depth - k);
        block.ahead = ahead;
        if (!k || product->packs_left) list_offsets(rows, &product->rows, part->row, part->height);
        list_offsets(left_steps, &product->left_steps, k, block.depth);
        list_offsets(right_steps, &product->right_steps, k, block.depth);
        if (product->packs_left) pack_left(&block, scratch + BLOCK_DEPTH * PANEL, rows, left_steps);
        for (long n = 0; n < part->width; n += PANEL) {
            block.width = lesser(PANEL, part->width - n);
            block.out = part->out + n;
            block.addend = k ? block.out : part->bias ? part->bias + n : NULL;
            block.addend_stride = k ? stride : 0;
            bool is_a_panel = product->right->type == FLOAT32 && block.width % LANES == 0 && is_run(&product->columns);
            if (is_a_panel && product->right_steps.rank == 1 && (streams || product->right_steps.strides[0] <= PANEL)) {
                block.panel = (const float *)part->right + right_steps[0] + part->column + n;
                block.panel_stride = product->right_steps.strides[0];
            } else {
                list_offsets(columns, &product->columns, part->column + n, block.width);
                Source source = {part->right, product->right->type, right_steps, columns, block.depth, block.width};
                pack_panel(scratch, PANEL, &source);
                block.panel = scratch;
                block.panel_stride = PANEL;
            }
            bool is_last = n + PANEL >= part->width;
            long next_k = is_last ? k + block_depth : k;
            long next = is_last ? 0 : n + PANEL;
            block.ahead_count = 0;
            if (is_large && !streams && next_k < depth) {
                long next_depth = lesser(block_depth, depth - next_k);
                long next_width = lesser(PANEL, part->width - next);
                look_ahead(&block, product, part->right, next_k, next_depth, part->column + next, next_width);
            }
            multiply_block(&block);
        }
    }
}

static void product_task(const void *context, long task, int thread) {
    const Product *product = context;
    long batch = task / product->column_tasks / product->row_tasks;
    long height = product->rows.size;
    long width = product->columns.size;
    Part part;
    part.row = task / product->column_tasks % product->row_tasks * product->task_height;
    part.column = task % product->column_tasks * product->task_width;
    part.height = lesser(product->task_height, height - part.row);
    part.width = lesser(product->task_width, width - part.column);
    part.out = floats(product->out) + (batch * height + part.row) * width + part.column;
    part.left = floats(product->left) + batch_offset(product->left, product->out, product->batch_rank, batch);
    long right_offset = batch_offset(product->right, product->out, product->batch_rank, batch);
    part.right = product->right->data + right_offset * bytes_of(product->right->type);
    part.bias = product->bias->data ? floats(product->bias) + part.column : NULL;
    if (product->takes_dots) dot_part(product, &part);
    else multiply_part(product, &part, product->scratch + thread * product->scratch_size);
}

// Each task packs its own columns, so rows are divided only as far as the caches or the threads need.
static void divide(Product *product, long batches, int threads) {
    long height = product->rows.size;
    long width = product->columns.size;
    long panels = parts_of(width, PANEL);
    long row_tasks = parts_of(height, BLOCK_HEIGHT);
    long column_tasks = 1;
    if (threads > 1 && batches < 4 * threads) {
        // A weight's gradient is divided as its update and the next forward pass are, so that it stays in one cache.
        bool has_panels = panels >= threads && (panels % threads == 0 || panels >= 4 * threads);
        bool is_wide = has_panels && !product->packs_left && (width > height || height <= BLOCK_HEIGHT);
        if (!is_wide && height >= 2 * TILE_ROWS * threads) row_tasks = parts_of(row_tasks, threads) * threads;
        // With several tasks each, threads that run at different speeds finish together.
        if (!product->packs_left || row_tasks < threads) column_tasks = parts_of(4 * threads, row_tasks * batches);
    }
    long unit = product->takes_dots ? DOT_COLUMNS : PANEL;
    product->task_height = parts_of(height, row_tasks * TILE_ROWS) * TILE_ROWS;
    product->task_width = parts_of(width, column_tasks * unit) * unit;
    product->row_tasks = parts_of(height, product->task_height);
    product->column_tasks = parts_of(width, product->task_width);
}

// out = left @ right + bias. After `batch_rank` axes, `summed_rank` axes are the last of left and the first of right.
static bool multiply(const Array *arguments) {
    const Array *out = &arguments[0];
    const Array *left = &arguments[1];
    const Array *right = &arguments[2];
    int batch_rank = arguments[4].number;
    int summed_rank = arguments[5].number;
    Product product;
    product.out = out;
    product.left = left;
    product.right = right;
    product.bias = &arguments[3];
    product.batch_rank = batch_rank;
    merge_axes(&product.rows, left, batch_rank, left->rank - summed_rank);
    merge_axes(&product.left_steps, left, left->rank - summed_rank, left->rank);
    merge_axes(&product.right_steps, right, batch_rank, batch_rank + summed_rank);
    merge_axes(&product.columns, right, batch_rank + summed_rank, right->rank);
    long height = product.rows.size;
    long depth = product.left_steps.size;
    long width = product.columns.size;
    if (!out->size) return true;
    if (!depth) {
        for (long i = 0; i < out->size; i++) floats(out)[i] = product.bias->data ? floats(product.bias)[i % width] : 0;
        return true;
    }
    bool has_runs = is_run(&product.left_steps) && is_run(&product.right_steps) && product.rows.rank == 1 &&
                    product.columns.rank == 1;
    product.takes_dots =
        has_runs && depth >= LANES && depth <= DOTTED_DEPTH && (height <= FEW_ROWS || width <= DOT_COLUMNS);
    product.packs_left =
        is_run(&product.rows) && !is_run(&product.left_steps) && height > 4 * FEW_ROWS && width > PANEL;
    long batches = out->size / height / width;
    int threads = threads_for((double)batches * depth * width * (height / (2.0 * LANES) + 0.5));
    divide(&product, batches, threads);
    product.scratch_size = BLOCK_DEPTH * (PANEL + product.packs_left * parts_of(product.task_height, BAND) * BAND);
    product.scratch = product.takes_dots ? NULL : allocate(threads * product.scratch_size * sizeof(float));
    if (!product.takes_dots && !product.scratch) return false;
    in_parallel(threads, batches * product.row_tasks * product.column_tasks, product_task, &product);
    free(product.scratch);
    return true;
}

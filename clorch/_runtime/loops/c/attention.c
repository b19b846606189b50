// Scaled dot-product attention, for one panel of queries at a time, so that memory is linear in the length.
//
// A strip holds the panel's scores transposed: a row for each key, and a lane for each query. Softmax then needs no
// sum across lanes, and the strip is itself the packed operand of the next product. The gradient computes it again.

enum { QUERY, KEY, VALUE, MASK, KEEP, KEPT_SCALE, IS_CAUSAL, SCALE, OUT, GRAD = OUT, FOR_QUERY, FOR_KEY, FOR_VALUE };

#define FEW_QUERIES 4

// The offsets of a matrix's rows and of its columns.
typedef struct {
    long *rows, *columns;
} Grid;

typedef struct {
    const Array *arguments;
    int batch_rank;
    long queries, keys, width, value_width, panels;
    Grid key, value, strip, mask, query, out;
    float *scratch;
    long scratch_size;
} Attention;

// One panel of the queries of one head, and the keys that it may see.
typedef struct {
    const Attention *all;
    long batch, first, count, keys;
    float *weights, *slopes, *packed, *transposed;
} Panel;

INLINE long row_stride(const Array *array) { return array->strides[array->rank - 2]; }
INLINE long column_stride(const Array *array) { return array->strides[array->rank - 1]; }

static char *matrix_of(const Panel *panel, int argument) {
    const Array *arguments = panel->all->arguments;
    const Array *array = &arguments[argument];
    return array->data +
           batch_offset(array, &arguments[OUT], panel->all->batch_rank, panel->batch) * bytes_of(array->type);
}

// The panel's rows of a matrix, transposed into a strip.
static void pack_lanes(const Panel *panel, float *strip, int argument, const Grid *grid, long depth) {
    Type type = panel->all->arguments[argument].type;
    Source source = {matrix_of(panel, argument), type, grid->columns, grid->rows + panel->first, depth, panel->count};
    pack_panel(strip, PANEL, &source);
}

// strip = matrix @ packed, for the rows of the keys or of the values.
static void multiply_keys(const Panel *panel, float *strip, int argument, const Grid *grid, long depth) {
    multiply_block(&(Block){
        .out = strip,
        .out_stride = PANEL,
        .left = (float *)matrix_of(panel, argument),
        .rows = grid->rows,
        .steps = grid->columns,
        .panel = panel->packed,
        .panel_stride = PANEL,
        .height = panel->keys,
        .depth = depth,
        .width = parts_of(panel->count, LANES) * LANES,
    });
}

// The panel's rows of `out` = strip.T @ matrix.
static void weigh_keys(const Panel *panel, int out, const float *strip, int argument, const Grid *grid, long width) {
    for (long key = 0; key < panel->keys; key += BLOCK_DEPTH) {
        multiply_block(&(Block){
            .out = panel->transposed,
            .out_stride = PANEL,
            .addend = key ? panel->transposed : NULL,
            .addend_stride = PANEL,
            .left = (float *)matrix_of(panel, argument),
            .rows = grid->columns,
            .steps = grid->rows + key,
            .panel = strip + key * PANEL,
            .panel_stride = PANEL,
            .height = width,
            .depth = lesser(BLOCK_DEPTH, panel->keys - key),
            .width = parts_of(panel->count, LANES) * LANES,
        });
    }
    long stride = row_stride(&panel->all->arguments[out]);
    float *to = (float *)matrix_of(panel, out) + panel->first * stride;
    transpose_into(to, stride, panel->transposed, PANEL, panel->count, width);
}

// The keys' rows of `out` += strip @ the panel's rows of a matrix.
static void add_to_keys(const Panel *panel, int out, const float *strip, int argument, const Grid *grid, long width) {
    long stride = row_stride(&panel->all->arguments[out]);
    for (long column = 0; column < width; column += PANEL) {
        float *to = (float *)matrix_of(panel, out) + column;
        const long *rows = grid->rows + panel->first;
        const long *columns = grid->columns + column;
        long count = lesser(PANEL, width - column);
        Source source = {matrix_of(panel, argument), FLOAT32, rows, columns, panel->count, count};
        pack_panel(panel->packed, PANEL, &source);
        multiply_block(&(Block){
            .out = to,
            .out_stride = stride,
            .addend = to,
            .addend_stride = stride,
            .left = strip,
            .rows = panel->all->strip.rows,
            .steps = panel->all->strip.columns,
            .panel = panel->packed,
            .panel_stride = PANEL,
            .height = panel->keys,
            .depth = panel->count,
            .width = source.width,
        });
    }
}

INLINE Vector masked(Vector scores, Vector mask, Type type) {
    return type == BYTE ? choose(mask != 0, scores, splat(-INFINITY)) : scores + mask;
}

// Leaves softmax's results in `weights`. A query that sees nothing gets zeros.
static void weigh(const Panel *panel) {
    const Attention *all = panel->all;
    const Array *arguments = all->arguments;
    Type mask = arguments[MASK].type;
    float scale = arguments[SCALE].rounded;
    long keys = panel->keys;
    pack_lanes(panel, panel->packed, QUERY, &all->query, all->width);
    multiply_keys(panel, panel->weights, KEY, &all->key, all->width);
    if (mask) pack_lanes(panel, panel->slopes, MASK, &all->mask, keys);
    for (long lane = 0; lane < panel->count; lane += LANES) {
        float *weights = panel->weights + lane;
        float *masks = panel->slopes + lane;
        long first = panel->first + lane;
        long all_see = arguments[IS_CAUSAL].number ? lesser(first + 1, keys) : keys;
        long any_sees = arguments[IS_CAUSAL].number ? lesser(first + LANES, keys) : keys;
        Vector largest = splat(-INFINITY), total = {0};
        for (long key = 0; key < any_sees; key++) {
            Vector scores = load(weights + key * PANEL, LANES) * scale;
            if (key >= all_see) scores = choose(lane_numbers() >= (int32_t)(key - first), scores, splat(-INFINITY));
            if (mask) scores = masked(scores, load(masks + key * PANEL, LANES), mask);
            store(weights + key * PANEL, scores, LANES);
            largest = larger(scores, largest);
        }
        largest = choose(largest == -INFINITY, splat(0), largest);
        for (long start = 0; start < any_sees; start += BLOCK_DEPTH) {
            Vector run = {0};
            for (long key = start; key < lesser(start + BLOCK_DEPTH, any_sees); key++) {
                Vector weight = exponential(load(weights + key * PANEL, LANES) - largest);
                store(weights + key * PANEL, weight, LANES);
                run += weight;
            }
            total += run;
        }
        Vector inverse = 1 / choose(total == 0, splat(1), total);
        for (long key = 0; key < any_sees; key++)
            store(weights + key * PANEL, load(weights + key * PANEL, LANES) * inverse, LANES);
        for (long key = any_sees; key < keys; key++) store(weights + key * PANEL, splat(0), LANES);
    }
}

// `keep` has a bit for each key, the first in the lowest.
static void drop(const Panel *panel, float *strip) {
    const Array *keep = &panel->all->arguments[KEEP];
    if (!keep->data) return;
    const uint8_t *bits = (const uint8_t *)matrix_of(panel, KEEP);
    float scale = panel->all->arguments[KEPT_SCALE].rounded;
    for (long lane = 0; lane < panel->count; lane += LANES) {
        for (long start = 0; start < panel->keys; start += 8) {
            Integers bytes;
            for (int i = 0; i < LANES; i++) {
                long query = panel->first + lesser(lane + i, panel->count - 1);
                bytes[i] = bits[query * row_stride(keep) + start / 8 * column_stride(keep)];
            }
            for (long key = start; key < lesser(start + 8, panel->keys); key++, bytes >>= 1) {
                float *weights = strip + key * PANEL + lane;
                store(weights, choose((bytes & 1) != 0, load(weights, LANES), splat(0)) * scale, LANES);
            }
        }
    }
}

static Panel panel_of(const Attention *all, long batch, long first, long count, int thread) {
    Panel panel = {all, batch, first, lesser(count, all->queries - first)};
    panel.keys = all->arguments[IS_CAUSAL].number ? lesser(all->keys, first + panel.count) : all->keys;
    panel.weights = all->scratch + thread * all->scratch_size;
    panel.slopes = panel.weights + all->keys * PANEL;
    panel.packed = panel.slopes + all->keys * PANEL;
    panel.transposed = panel.packed + greater(PANEL, greater(all->width, all->value_width)) * PANEL;
    return panel;
}

static void attend_panel(const void *context, long task, int thread) {
    const Attention *all = context;
    Panel panel = panel_of(all, task / all->panels, task % all->panels * PANEL, PANEL, thread);
    weigh(&panel);
    drop(&panel, panel.weights);
    weigh_keys(&panel, OUT, panel.weights, VALUE, &all->value, all->value_width);
}

// A lone query would fill one lane, so its scores lie along a row instead.
static void attend_query(const void *context, long task, int thread) {
    const Attention *all = context;
    const Array *arguments = all->arguments;
    const Array *mask = &arguments[MASK];
    Panel panel = panel_of(all, task / all->queries, task % all->queries, 1, thread);
    float *scores = panel.weights;
    float *out = (float *)matrix_of(&panel, OUT) + all->out.rows[panel.first];
    take_dots(&(Dots){
        .out = scores,
        .left = (float *)matrix_of(&panel, QUERY) + all->query.rows[panel.first],
        .right = matrix_of(&panel, KEY),
        .type = arguments[KEY].type,
        .right_stride = row_stride(&arguments[KEY]),
        .height = 1,
        .depth = all->width,
        .width = panel.keys,
    });
    if (mask->type) {
        long at = batch_offset(mask, &arguments[OUT], all->batch_rank, panel.batch) + all->mask.rows[panel.first];
        gather(panel.slopes, mask, at, column_stride(mask), panel.keys);
    }
    EACH_VECTOR(i, left, panel.keys) {
        Vector scaled = load(scores + i, left) * arguments[SCALE].rounded;
        store(scores + i, mask->type ? masked(scaled, load(panel.slopes + i, left), mask->type) : scaled, left);
    }
    float largest = largest_of(scores, panel.keys);
    float total = store_weights(scores, scores, largest == -INFINITY ? 0 : largest, panel.keys);
    float inverse = total == 0 ? 1 : 1 / total;
    EACH_VECTOR(i, left, panel.keys) {
        store(scores + i, load(scores + i, left) * inverse, left);
    }
    const char *values = matrix_of(&panel, VALUE);
    for (long column = 0; column < all->value_width; column += PANEL) {
        long width = lesser(PANEL, all->value_width - column);
        Vector sums[TILE_VECTORS] = {{0}};
        for (long key = 0; key < panel.keys; key++) {
            UNROLLED
            for (int v = 0; v < TILE_VECTORS; v++) {
                if (v * LANES >= width) break;
                long at = all->value.rows[key] + column + v * LANES;
                Vector row = elements(values, arguments[VALUE].type, at, width - v * LANES);
                sums[v] = fused(splat(scores[key]), row, sums[v]);
            }
        }
        UNROLLED
        for (int v = 0; v < TILE_VECTORS; v++)
            if (v * LANES < width) store(out + column + v * LANES, sums[v], width - v * LANES);
    }
}

static void pull_back_head(const void *context, long batch, int thread) {
    const Attention *all = context;
    for (long first = 0; first < all->queries; first += PANEL) {
        Panel panel = panel_of(all, batch, first, PANEL, thread);
        for (int argument = FOR_KEY; argument <= FOR_VALUE && !first; argument++) {
            const Array *array = &all->arguments[argument];
            float *matrix = (float *)matrix_of(&panel, argument);
            for (long key = 0; key < all->keys; key++)
                memset(matrix + key * row_stride(array), 0, last_size(array) * sizeof(float));
        }
        weigh(&panel);
        pack_lanes(&panel, panel.packed, GRAD, &all->out, all->value_width);
        multiply_keys(&panel, panel.slopes, VALUE, &all->value, all->value_width);
        drop(&panel, panel.slopes);
        float scale = all->arguments[SCALE].rounded;
        for (long lane = 0; lane < panel.count; lane += LANES) {
            float *weights = panel.weights + lane;
            float *slopes = panel.slopes + lane;
            Vector total = {0};
            for (long at = 0; at < panel.keys * PANEL; at += PANEL)
                total += load(weights + at, LANES) * load(slopes + at, LANES);
            for (long at = 0; at < panel.keys * PANEL; at += PANEL)
                store(slopes + at, load(weights + at, LANES) * (load(slopes + at, LANES) - total) * scale, LANES);
        }
        drop(&panel, panel.weights);
        add_to_keys(&panel, FOR_VALUE, panel.weights, GRAD, &all->out, all->value_width);
        add_to_keys(&panel, FOR_KEY, panel.slopes, QUERY, &all->query, all->width);
        weigh_keys(&panel, FOR_QUERY, panel.slopes, KEY, &all->key, all->width);
    }
}

static Grid grid_of(long **room, long rows, long down, long columns, long across) {
    Grid grid = {*room, *room + rows};
    for (long row = 0; row < rows; row++) grid.rows[row] = row * down;
    for (long column = 0; column < columns; column++) grid.columns[column] = column * across;
    *room += rows + columns;
    return grid;
}

// All arrays have the same rank, and none is empty. Those that are written are contiguous along their rows.
static bool run_attention(const Array *arguments, Task *task) {
    const Array *out = &arguments[OUT];
    int rank = out->rank;
    Attention all = {
        .arguments = arguments,
        .batch_rank = rank - 2,
        .queries = out->shape[rank - 2],
        .keys = arguments[KEY].shape[rank - 2],
        .width = last_size(&arguments[KEY]),
        .value_width = last_size(out),
    };
    long batches = out->size / all.queries / all.value_width;
    long widest = greater(PANEL, greater(all.width, all.value_width));
    all.panels = parts_of(all.queries, PANEL);
    all.scratch_size = 2 * (all.keys + widest) * PANEL;
    double cycles_of_a_score = 2 + (all.width + all.value_width) / (2.0 * LANES);
    int threads = threads_for((double)batches * (all.queries + 8) * all.keys * cycles_of_a_score);
    long *tables = allocate((4 * all.keys + 3 * all.queries + 5 * widest) * sizeof(long));
    long *room = tables;
    all.scratch = allocate(threads * all.scratch_size * sizeof(float));
    if (!tables || !all.scratch) {
        free(tables);
        free(all.scratch);
        return false;
    }
#define GRID(argument, rows, columns) \
    grid_of(&room, rows, row_stride(&arguments[argument]), columns, column_stride(&arguments[argument]))
    all.query = GRID(QUERY, all.queries, all.width);
    all.out = GRID(OUT, all.queries, all.value_width);
    all.key = GRID(KEY, all.keys, all.width);
    all.value = GRID(VALUE, all.keys, all.value_width);
    if (arguments[MASK].type) all.mask = GRID(MASK, all.queries, all.keys);
    all.strip = grid_of(&room, all.keys, PANEL, PANEL, 1);
    long tasks_of_a_head = task == attend_query ? all.queries : task == attend_panel ? all.panels : 1;
    in_parallel(threads, batches * tasks_of_a_head, task, &all);
    free(tables);
    free(all.scratch);
    return true;
}

// Only a few queries take keys and values of bfloat16 as they are.
static bool attend(const Array *given) {
    bool has_runs =
        column_stride(&given[QUERY]) == 1 && column_stride(&given[KEY]) == 1 && column_stride(&given[VALUE]) == 1;
    if (given[QUERY].shape[given[QUERY].rank - 2] < FEW_QUERIES && has_runs && !given[KEEP].data)
        return run_attention(given, attend_query);
    if (given[KEY].type == FLOAT32) return run_attention(given, attend_panel);
    Array arguments[OUT + 1];
    memcpy(arguments, given, sizeof arguments);
    void *key = widen(&arguments[KEY]);
    void *value = widen(&arguments[VALUE]);
    bool works = key && value && run_attention(arguments, attend_panel);
    free(key);
    free(value);
    return works;
}

static bool attend_gradient(const Array *arguments) { return run_attention(arguments, pull_back_head); }

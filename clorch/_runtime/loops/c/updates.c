// Optimizers' updates, with the operations of their rules in the same order. A result may take its input's place.

#define UPDATED_ELEMENTS 4096

// The settings that every update starts with. A decay of 0 is left out, since a parameter may be infinite.
enum { DIRECTION, WEIGHT_DECAY, SHRINKAGE, OWN_SETTINGS };

INLINE void descent_problem(Vector *param, Vector *grad, const float *settings) {
    *grad *= settings[DIRECTION];
    if (settings[WEIGHT_DECAY] != 0) *grad += settings[WEIGHT_DECAY] * *param;
    *param *= settings[SHRINKAGE];
}

#define PART(argument) (floats(&arguments[argument]) + task * UPDATED_ELEMENTS)
#define PART_SIZE lesser(UPDATED_ELEMENTS, arguments[1].size - task * UPDATED_ELEMENTS)

// settings, param, grad, mean, square, then the new param, mean and square
static void adam_task(const void *context, long task, int thread) {
    enum { STEP_SIZE = OWN_SETTINGS, MEAN_WEIGHT, BETA2, SQUARE_WEIGHT, ROOT_CORRECTION, EPS, COUNT };
    const Array *arguments = context;
    float settings[COUNT];
    float *params = PART(1);
    float *grads = PART(2);
    float *means = PART(3);
    float *squares = PART(4);
    float *new_params = PART(5);
    float *new_means = PART(6);
    float *new_squares = PART(7);
    memcpy(settings, arguments[0].data, sizeof settings);
    EACH_VECTOR(i, left, PART_SIZE) {
        Vector param = load(params + i, left);
        Vector grad = load(grads + i, left);
        Vector mean = load(means + i, left);
        descent_problem(&param, &grad, settings);
        mean += settings[MEAN_WEIGHT] * (grad - mean);
        Vector square = settings[BETA2] * load(squares + i, left) + settings[SQUARE_WEIGHT] * grad * grad;
        Vector deviation = root(square) / settings[ROOT_CORRECTION] + settings[EPS];
        store(new_params + i, param - settings[STEP_SIZE] * mean / deviation, left);
        store(new_means + i, mean, left);
        store(new_squares + i, square, left);
    }
}

// settings, param, grad, velocity, then the new param and velocity. The velocity may be absent.
static void sgd_task(const void *context, long task, int thread) {
    enum { RATE = OWN_SETTINGS, MOMENTUM, GRAD_WEIGHT, NESTEROV, COUNT };
    const Array *arguments = context;
    float settings[COUNT];
    float *params = PART(1);
    float *grads = PART(2);
    float *new_params = PART(4);
    memcpy(settings, arguments[0].data, sizeof settings);
    EACH_VECTOR(i, left, PART_SIZE) {
        Vector param = load(params + i, left);
        Vector grad = load(grads + i, left);
        descent_problem(&param, &grad, settings);
        if (arguments[3].data) {
            Vector velocity = settings[MOMENTUM] * load(PART(3) + i, left) + settings[GRAD_WEIGHT] * grad;
            store(PART(5) + i, velocity, left);
            grad = settings[NESTEROV] ? grad + settings[MOMENTUM] * velocity : velocity;
        }
        store(new_params + i, param - settings[RATE] * grad, left);
    }
}

static bool update(Task *task, const Array *arguments, double cycles) {
    in_parallel(
        threads_for(arguments[1].size * cycles), parts_of(arguments[1].size, UPDATED_ELEMENTS), task, arguments
    );
    return true;
}

static bool adam(const Array *arguments) { return update(adam_task, arguments, 3); }
static bool sgd(const Array *arguments) { return update(sgd_task, arguments, 1); }

// One step of a recurrent cell, from the projections of its input and of its hidden state. A row is one example.

#define GATE(argument, gates, gate) (floats(&arguments[argument]) + (row * gates + gate) * width + i)
#define LOAD(argument) load(ROW(argument) + i, left)
#define LOAD_OR_ZERO(argument) (arguments[argument].data ? LOAD(argument) : splat(0))

typedef struct {
    Vector enter, forget, candidate, leave, memory, squashed;
} Lstm;

// The first three arguments are the memory, from_input and from_hidden.
INLINE Lstm lstm_of(const Array *arguments, long row, long width, long i, long left) {
#define LSTM_GATE(gate) (load(GATE(1, 4, gate), left) + load(GATE(2, 4, gate), left))
    Lstm cell = {
        logistic(LSTM_GATE(0)), logistic(LSTM_GATE(1)), hyperbolic_tangent(LSTM_GATE(2)), logistic(LSTM_GATE(3))
    };
    cell.memory = cell.forget * LOAD(0) + cell.enter * cell.candidate;
    cell.squashed = hyperbolic_tangent(cell.memory);
    return cell;
}

// Then the new hidden state and memory.
static void lstm_row(const Array *arguments, long row, long width) {
    EACH_VECTOR(i, left, width) {
        Lstm cell = lstm_of(arguments, row, width, i, left);
        store(ROW(3) + i, cell.leave * cell.squashed, left);
        store(ROW(4) + i, cell.memory, left);
    }
}

// Then the gradients of the new hidden state and memory, which may be absent, and those for the gates and the memory.
static void lstm_gradient_row(const Array *arguments, long row, long width) {
    EACH_VECTOR(i, left, width) {
        Lstm cell = lstm_of(arguments, row, width, i, left);
        Vector for_hidden = LOAD_OR_ZERO(3);
        Vector for_memory = LOAD_OR_ZERO(4) + for_hidden * cell.leave * (1 - cell.squashed * cell.squashed);
        store(GATE(5, 4, 0), for_memory * cell.candidate * cell.enter * (1 - cell.enter), left);
        store(GATE(5, 4, 1), for_memory * LOAD(0) * cell.forget * (1 - cell.forget), left);
        store(GATE(5, 4, 2), for_memory * cell.enter * (1 - cell.candidate * cell.candidate), left);
        store(GATE(5, 4, 3), for_hidden * cell.squashed * cell.leave * (1 - cell.leave), left);
        store(ROW(6) + i, for_memory * cell.forget, left);
    }
}

typedef struct {
    Vector reset, update, candidate;
} Gru;

// The first three arguments are the hidden state, from_input and from_hidden.
INLINE Gru gru_of(const Array *arguments, long row, long width, long i, long left) {
#define GRU_GATE(gate) (load(GATE(1, 3, gate), left) + load(GATE(2, 3, gate), left))
    Gru cell = {logistic(GRU_GATE(0)), logistic(GRU_GATE(1))};
    cell.candidate = hyperbolic_tangent(load(GATE(1, 3, 2), left) + cell.reset * load(GATE(2, 3, 2), left));
    return cell;
}

// Then the new hidden state.
static void gru_row(const Array *arguments, long row, long width) {
    EACH_VECTOR(i, left, width) {
        Gru cell = gru_of(arguments, row, width, i, left);
        store(ROW(3) + i, cell.candidate + cell.update * (LOAD(0) - cell.candidate), left);
    }
}

// Then the new hidden state's gradient, and those for from_input, from_hidden and the hidden state.
static void gru_gradient_row(const Array *arguments, long row, long width) {
    EACH_VECTOR(i, left, width) {
        Gru cell = gru_of(arguments, row, width, i, left);
        Vector grad = LOAD(3);
        Vector for_candidate = grad * (1 - cell.update) * (1 - cell.candidate * cell.candidate);
        Vector for_reset = for_candidate * load(GATE(2, 3, 2), left) * cell.reset * (1 - cell.reset);
        Vector for_update = grad * (LOAD(0) - cell.candidate) * cell.update * (1 - cell.update);
        for (int argument = 4; argument <= 5; argument++) {
            store(GATE(argument, 3, 0), for_reset, left);
            store(GATE(argument, 3, 1), for_update, left);
            store(GATE(argument, 3, 2), argument == 4 ? for_candidate : for_candidate * cell.reset, left);
        }
        store(ROW(6) + i, grad * cell.update, left);
    }
}

static bool lstm(const Array *arguments) { return each_row(lstm_row, arguments, last_size(arguments), 8); }
static bool lstm_gradient(const Array *arguments) {
    return each_row(lstm_gradient_row, arguments, last_size(arguments), 9);
}
static bool gru(const Array *arguments) { return each_row(gru_row, arguments, last_size(arguments), 5); }
static bool gru_gradient(const Array *arguments) {
    return each_row(gru_gradient_row, arguments, last_size(arguments), 6);
}

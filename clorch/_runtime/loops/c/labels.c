// The negative log likelihood of one label for each row, with no class weights. A label out of range is passed over.

INLINE bool counts(int64_t label, long classes, int64_t ignored) {
    return label != ignored && label >= 0 && label < classes;
}

static long counted_labels(const Array *labels, long classes, int64_t ignored) {
    long count = 0;
    for (long row = 0; row < labels->size; row++)
        count += counts(((const int64_t *)labels->data)[row], classes, ignored);
    return count;
}

// out, input, labels, the ignored label, whether it is a mean
static bool label_loss(const Array *arguments) {
    const Array *input = &arguments[1];
    const int64_t *labels = (const int64_t *)arguments[2].data, ignored = arguments[3].number;
    double total = 0;
    for (long row = 0; row < input->shape[0]; row++)
        if (counts(labels[row], input->shape[1], ignored))
            total -= floats(input)[row * input->strides[0] + labels[row] * input->strides[1]];
    *floats(arguments) = arguments[4].number ? total / counted_labels(&arguments[2], input->shape[1], ignored) : total;
    return true;
}

// The same, with the loss's gradient in the input's place. `out` holds zeros.
static bool label_loss_gradient(const Array *arguments) {
    const int64_t *labels = (const int64_t *)arguments[2].data, ignored = arguments[3].number;
    long classes = arguments[0].shape[1];
    float grad = *floats(&arguments[1]);
    if (arguments[4].number) grad /= counted_labels(&arguments[2], classes, ignored);
    for (long row = 0; row < arguments[0].shape[0]; row++)
        if (counts(labels[row], classes, ignored)) floats(arguments)[row * classes + labels[row]] = -grad;
    return true;
}

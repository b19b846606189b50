import pytest

from tests.oracle import agree, fail_alike, sample, with_gradients

LAYERS = {
    "lstm": lambda nn: nn.LSTM(3, 4, batch_first=True),
    "deep lstm": lambda nn: nn.LSTM(3, 4, 2, dropout=0.3, bidirectional=True, proj_size=2),
    "gru": lambda nn: nn.GRU(3, 4, 2, False, dropout=0.3),
    "tanh": lambda nn: nn.RNN(3, 4, bidirectional=True),
    "relu": lambda nn: nn.RNN(3, 4, 1, "relu", False),
}

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def as_tuple(states):
    return states if isinstance(states, tuple) else (states,)


@pytest.mark.parametrize("form", ["batched", "unbatched", "packed"])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_second_call_continues_from_the_first(kind, form):
    def body(lib):
        layer = LAYERS[kind](lib.nn)
        input = data = sample(lib, *((5, 3) if form == "unbatched" else (5, 3, 3)), grad=True)
        if form == "packed":
            input = lib.nn.utils.rnn.pack_padded_sequence(data, [2, 4, 3], enforce_sorted=False)
        output, states = layer(input, layer(input)[1])
        results = [output.data if form == "packed" else output, *as_tuple(states)]
        everything = lib.cat([result.flatten() for result in results])
        return repr(layer), layer.state_dict(), results, with_gradients(lib, everything, data, *layer.parameters())

    agree(body, executors=["cold", "hot"] if form == "batched" else ["cold"])


def test_weights_are_looked_up_at_each_call():
    def body(lib):
        layer = lib.nn.GRU(3, 4).double()
        layer.flatten_parameters()
        halved = layer.weight_hh_l0 / 2
        del layer.weight_hh_l0
        layer.weight_hh_l0 = halved
        return layer(sample(lib, 2, 1, 3, dtype="float64")), layer.all_weights

    agree(body, executors=["cold"])


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_padding(batch_first):
    def body(lib):
        rnn = lib.nn.utils.rnn
        sequences = [sample(lib, length, 2, grad=True, seed=seed) for seed, length in enumerate([2, 4, 1, 4])]
        padded, lengths = rnn.pad_sequence(sequences, batch_first, 9.0), lib.tensor([2, 4, 1, 4])
        packed = rnn.pack_padded_sequence(padded, lengths, batch_first, enforce_sorted=False)
        restored, counts = rnn.pad_packed_sequence(packed, batch_first, -1.0, total_length=5)
        in_order = rnn.pack_sequence([sequences[1], sequences[0]])
        return (
            (padded, rnn.pad_sequence(sequences, batch_first, padding_side="left")),
            (packed, packed.double(), packed.to("cpu") is packed, in_order, rnn.pad_packed_sequence(in_order)),
            (with_gradients(lib, restored, *sequences), counts, rnn.unpack_sequence(packed)),
            rnn.unpad_sequence(padded.detach(), lengths, batch_first),
        )

    agree(body)


def test_a_large_packed_batch_comes_back_in_its_own_order():
    def body(lib):
        rnn, lengths = lib.nn.utils.rnn, sample(lib, 70, dtype="int64") + 1
        output, hidden = lib.nn.GRU(2, 3)(
            rnn.pack_padded_sequence(sample(lib, 7, 70, 2), lengths, enforce_sorted=False)
        )
        return rnn.pad_packed_sequence(output), hidden

    agree(body, executors=["cold"])


@pytest.mark.parametrize("batch", [16, 17, 70, 1000])
def test_equal_lengths_are_ordered_alike_in_a_large_batch(batch):
    def body(lib):
        drawn = [sample(lib, batch, dtype="int64", seed=seed) + 1 for seed in range(4)]
        pack, padded = lib.nn.utils.rnn.pack_padded_sequence, sample(lib, 7, batch)
        return [pack(padded, each, enforce_sorted=False) for each in (*drawn, drawn[0].sort()[0], drawn[0] * 0 + 1)]

    agree(body, executors=["cold"])


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.nn.LSTM(2, 0),
        lambda lib: lib.nn.LSTM(2, 3.0),
        lambda lib: lib.nn.LSTM(2, 3, 0),
        lambda lib: lib.nn.LSTM(2, 3, 2, 0.5),
        lambda lib: lib.nn.LSTM(2, 3, dropout=2),
        lambda lib: lib.nn.LSTM(2, 3, proj_size=3),
        lambda lib: lib.nn.GRU(2, 3, proj_size=1),
        lambda lib: lib.nn.RNN(2, 3, nonlinearity="gelu"),
        lambda lib: lib.nn.GRU(2, 3)(lib.ones(2)),
        lambda lib: lib.nn.GRU(2, 3)(lib.ones(4, 1, 3)),
        lambda lib: lib.nn.GRU(2, 3)(lib.ones(0, 1, 2)),
        lambda lib: lib.nn.GRU(2, 3)(lib.ones(4, 1, 2).double()),
        lambda lib: lib.nn.GRU(2, 3)(lib.ones(4, 1, 2), lib.ones(1, 1, 3).double()),
        lambda lib: lib.nn.GRU(2, 3)(lib.ones(4, 1, 2), lib.ones(1, 3)),
        lambda lib: lib.nn.LSTM(2, 3)(lib.ones(4, 2, 2), (lib.ones(1, 2, 3), lib.ones(1, 1, 3))),
        lambda lib: lib.nn.utils.rnn.pack_padded_sequence(lib.ones(3, 2), [1, 2]),
        lambda lib: lib.nn.utils.rnn.pack_padded_sequence(lib.ones(3, 2), [1, 0]),
        lambda lib: lib.nn.utils.rnn.pack_padded_sequence(lib.ones(3, 2), [1]),
        lambda lib: lib.nn.utils.rnn.pad_sequence([]),
        lambda lib: lib.nn.utils.rnn.pad_sequence([lib.ones(2)], padding_side="both"),
        lambda lib: lib.nn.utils.rnn.pad_packed_sequence(lib.nn.utils.rnn.pack_sequence([lib.ones(2)]), total_length=1),
    ],
)
def test_bad_arguments(body):
    fail_alike(body)

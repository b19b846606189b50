"""Batch normalization's running statistics and layouts."""

import pytest

from tests.oracle import agree, fail_alike, sample


def test_statistics_can_be_updated_alone():
    def body(lib):
        mean, variance = lib.zeros(3), lib.ones(3)
        return lib.batch_norm_update_stats(sample(lib, 4, 3, 2), mean, variance, 0.25), mean, variance

    agree(body, executors=("cold",))


def test_channels_stay_last_whatever_the_strides_of_single_dimensions():
    def body(lib):
        image = sample(lib, 1, 3, 2, 1).permute(0, 2, 1, 3)
        return [lib.nn.BatchNorm2d(2).train(mode)(image).stride() for mode in (True, False)]

    agree(body, executors=("cold",))


def with_tangents(lib):
    forward_ad = lib.autograd.forward_ad
    with forward_ad.dual_level():
        batch, mean = (forward_ad.make_dual(each, each.clone()) for each in (lib.ones(2, 3), lib.ones(3)))
        lib.nn.functional.batch_norm(batch, mean, lib.ones(3))


@pytest.mark.parametrize(
    "body",
    [
        with_tangents,
        lambda lib: lib.nn.functional.batch_norm(lib.ones(2, 3), sample(lib, 3, grad=True), lib.ones(3)),
        lambda lib: lib.batch_norm(
            lib.ones(2, 3), None, None, lib.ones(3), sample(lib, 3, grad=True), True, 0.1, 1, False
        ),
    ],
)
def test_running_statistics_have_no_derivative(body):
    fail_alike(body, match="no derivative")


def test_an_empty_batch_may_have_another_dtype():
    def body(lib):
        layer = lib.nn.BatchNorm1d(3)
        return layer(lib.ones(0, 3).double()), layer.state_dict()

    agree(body, executors=("cold",))

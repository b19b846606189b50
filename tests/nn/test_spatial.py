"""The spatial functions, and the cases of them, that PyTorch's OpInfo database does not reach."""

import math
import pickle

import pytest

import clorch
from tests.oracle import agree, fail_alike, sample, with_gradients


def on_image(function, *shape, **options):
    def body(lib):
        image = sample(lib, *shape, grad=True)
        return [with_gradients(lib, result, image) for result in function(lib, lib.nn.functional, image)]

    agree(body, **options)


def test_large_windows():
    on_image(
        lambda lib, F, x: [
            F.max_pool2d(x, 9, 1, 4),
            F.max_pool2d(x, (6, 7), (3, 2), (2, 3), (2, 1), ceil_mode=True),
            F.avg_pool2d(x, 7, 3, 2, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, (14, 13)),
        ],
        *(2, 3, 14, 13),
    )


def test_ties_and_nans_pick_the_same_element():
    def body(lib):
        F, image = lib.nn.functional, sample(lib, 2, 2, 12, 12, dtype="int64").float()
        image[0, 0, 3, 4] = image[0, 0, 5, 2] = math.nan
        image[1, 1] = -math.inf
        return F.max_pool2d_with_indices(image, 7, 2, 3), F.adaptive_max_pool2d_with_indices(image, (5, 3))

    agree(body)


def test_power_average_pools():
    on_image(
        lambda lib, F, x: [
            F.lp_pool1d(x[0].relu(), 2, 2),
            F.lp_pool2d(x.abs(), 1.5, (2, 3), 2, ceil_mode=True),
            F.lp_pool2d(x, math.inf, 2),
            F.lp_pool3d(x, -math.inf, 2),
        ],
        *(2, 3, 5, 6),
    )


def test_antialiasing_and_factors_that_round():
    on_image(
        lambda lib, F, x: [
            F.interpolate(x, (4, 17), mode="lanczos", antialias=True),
            F.interpolate(x, scale_factor=(0.4, 1.3), mode="bicubic", antialias=True),
            F.interpolate(x, (5, 4), mode="bilinear", antialias=True, align_corners=True),
            F.interpolate(x, scale_factor=(1.05, 2.05)),
            F.interpolate(x, scale_factor=(1.05, 2.05), mode="bicubic"),
            F.interpolate(x, scale_factor=(1.05, 2.05), mode="bilinear"),
        ],
        *(1, 2, 11, 9),
    )


def test_bytes_are_resized_exactly():
    def body(lib):
        image = (sample(lib, 1, 3, 13, 10) * 90 + 128).clamp(0, 255).to(lib.uint8)
        filters = [("bilinear", False), ("bilinear", True), ("bicubic", False), ("bicubic", True), ("lanczos", True)]
        return [
            lib.nn.functional.interpolate(image, (6, 23), mode=mode, antialias=antialias) for mode, antialias in filters
        ]

    agree(body)


def test_fold():
    on_image(
        lambda lib, F, x: [F.fold(x, (4, 5), 2), F.fold(x[0], (7, 6), (2, 3), (2, 1), (0, 0), (2, 1))],
        *(2, 12, 12),
    )


def test_affine_grids():
    on_image(
        lambda lib, F, x: [
            F.affine_grid(x, (2, 1, 3, 4, 2), align_corners=True),
            F.affine_grid(x[:, :2, :3], (2, 1, 1, 5), align_corners=False),
        ],
        *(2, 3, 4),
    )


def test_top_level_forms():
    on_image(
        lambda lib, F, x: [
            lib.convolution(x, sample(lib, 4, 3, 2), sample(lib, 6), [2], [1], [1], True, [1], 2),
            lib.convolution(x, sample(lib, 2, 4, 2), None, [2], [1], [2], False, [0], 1),
            lib.conv_tbc(x, sample(lib, 2, 6, 3), sample(lib, 3), 1),
            lib.adaptive_max_pool1d(x, 4)[0],
            lib.max_pool1d_with_indices(x, 2)[0],
            lib.max_pool2d(x, 2),
        ],
        *(2, 4, 6),
    )


def test_channels_last_is_kept_where_pytorch_keeps_it():
    def body(lib):
        F, image = lib.nn.functional, sample(lib, 2, 8, 6, 6).contiguous(memory_format=lib.channels_last)
        return [
            F.interpolate(image, 8, mode="bilinear"),
            F.pixel_shuffle(image, 2),
            F.max_unpool2d(*F.max_pool2d_with_indices(image, 2), 2),
            F.adaptive_max_pool2d(image, 4),
            F.fractional_max_pool2d(image, 2, 3),
            F.pad(image, (1, 1, 1, 1), "circular"),
            F.conv_transpose2d(image, sample(lib, 8, 2, 2, 2)),
        ]

    agree(body, strides=True, executors=("cold",))


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.interpolate(x, 8, 2),
        lambda F, x: F.interpolate(x, 8, mode="linear"),
        lambda F, x: F.interpolate(x, 8, mode="lanczos"),
        lambda F, x: F.interpolate(x, (2.0, 3.0)),
        lambda F, x: F.max_unpool2d(x, x.long() * 0 + 999, 2),
        lambda F, x: F.max_unpool2d(x, x.long() * 0, 2, output_size=(20, 20)),
        lambda F, x: F.fractional_max_pool2d(x, 2, 6),
        lambda F, x: F.conv_transpose2d(x, x.transpose(0, 1), output_padding=1),
        lambda F, x: F.grid_sample(x, x, align_corners=True),
        lambda F, x: F.fold(x[0], 4, 2),
    ],
)
def test_bad_input(call):
    fail_alike(lambda lib: call(lib.nn.functional, sample(lib, 2, 4, 6, 6)))


def test_functions_pickle_by_name():
    for module in (clorch, clorch.nn.functional):
        for name in ("conv2d", "conv_transpose1d", "max_pool2d", "max_pool1d_with_indices", "adaptive_avg_pool1d"):
            function = getattr(module, name)
            assert pickle.loads(pickle.dumps(function)) is function


def test_adaptive_averages_take_no_channels():
    def body(lib):
        functional = lib.nn.functional
        return functional.adaptive_avg_pool1d(lib.ones(0, 6), 3), functional.adaptive_avg_pool2d(
            lib.ones(2, 0, 4, 4), 3
        )

    agree(body, executors=("cold",))


def test_fractional_pools_take_a_size_for_each_dimension():
    fail_alike(lambda lib: lib.nn.functional.fractional_max_pool2d(lib.ones(1, 7, 7), (1,), (3, 3)))
    fail_alike(lambda lib: lib.nn.functional.fractional_max_pool2d(lib.ones(1, 7, 7), 2, (3,)))

"""`conj()` is a view, and the imaginary part of one is a negative view."""

import copy
import io
import pickle

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike, sample


def complex_matrix(lib, grad=False):
    return sample(lib, 3, 4, dtype="complex64", grad=grad)


def test_writes_go_both_ways():
    def body(lib):
        z = complex_matrix(lib)
        views = z.conj(), z.mH[1:], z.conj().imag, z.conj().real, z.conj()[0].conj(), z.conj().detach().view(-1)
        z.mul_(2 + 1j)
        views[0][1] = 1 + 2j
        views[1].add_(3j)
        views[2][2, ::2] = 7
        views[5][lib.tensor([0, 3])] = 5j
        flags = [(each.is_conj(), each.is_neg(), each.clone().is_conj(), each.stride()) for each in views]
        return (
            z,
            [each.resolve_conj().resolve_neg() for each in views],
            flags,
            views[1].tolist() == views[1].clone().tolist(),
        )

    agree(body)


def test_gradients_through_views_and_writes():
    def body(lib):
        leaf = complex_matrix(lib, grad=True)
        base = leaf * 1
        early = base.mH[1]
        base.conj()[0].mul_(2 + 1j)
        base.conj().imag[1].mul_(3)
        loss = (early * 1j + early.square()).real.sum() + base.conj().as_strided((2, 3), (1, 1)).imag.exp().sum()
        return lib.autograd.grad(loss, leaf)

    agree(body)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib, view: view.numpy(),
        lambda lib, view: view.imag.numpy(),
        lambda lib, view: lib.view_as_real(view),
        lambda lib, view: view.view(lib.float32),
    ],
)
def test_what_would_show_the_memory_is_refused(misuse):
    fail_alike(lambda lib: misuse(lib, complex_matrix(lib).conj()), "resolve_")


@pytest.mark.parametrize(("writer", "reader"), [(clorch, torch), (torch, clorch), (clorch, clorch)])
def test_a_saved_view_stays_one(writer, reader):
    z, file = complex_matrix(writer), io.BytesIO()
    writer.save([z, z.conj(), (2 * z).conj().imag], file)
    file.seek(0)
    loaded, conjugate, imaginary = reader.load(file)
    loaded.mul_(2)
    assert conjugate.resolve_conj().tolist() == (2 * z.conj()).tolist()
    assert imaginary.resolve_neg().tolist() == (-2 * z.imag).tolist()


def test_copies_keep_the_values():
    view = complex_matrix(clorch).conj()
    expected = view.clone().tolist()
    for made in (copy.deepcopy(view), pickle.loads(pickle.dumps(view)), view.numpy(force=True), view.data):
        assert made.tolist() == expected

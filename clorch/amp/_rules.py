"""Which ops autocast converts the arguments of, by device type. Every other op runs in the dtypes that it is given."""

from __future__ import annotations

import enum


class Rule(enum.Enum):
    LOWER = "the region's dtype"
    FLOAT32 = "float32"
    WIDEST = "float32 if any argument is, and otherwise the region's dtype"
    REFUSED = "an error"
    UNCHANGED = "the dtypes given, though the op is made of others that have a rule"


_LOWER = """
    addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution linear lstm_layer matmul mm prelu rnn_layer scaled_dot_product_attention vecdot
"""
_FLOAT32 = """
    binary_cross_entropy_with_logits cdist cosine_embedding_loss cross_entropy hinge_embedding_loss huber_loss kl_div
    l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss poisson_nll_loss prod
    smooth_l1_loss soft_margin_loss triplet_margin_loss
"""

_CPU_FLOAT32 = """
    adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy cholesky cholesky_ex cholesky_inverse
    cholesky_solve cond ctc_loss eig eigh eigvals eigvalsh fake_quantize_per_tensor_affine fft fft2 fftn
    fractional_max_pool2d fractional_max_pool3d geqrf grid_sample hfft householder_product ifft ifft2 ifftn ihfft inv
    inv_ex inverse irfft irfft2 irfftn lstsq lu_solve matrix_rank max_pool3d max_unpool2d max_unpool3d nanquantile
    orgqr ormqr pad_from_edges pinverse polar qr quantile rfft rfft2 rfftn solve stft svd svdvals tensorinv
    tensorsolve trace triangular_solve view_as_complex
"""
# "rnn" is the loop over time. A GRU reaches it with narrow inputs and a float32 state.
_CPU_WIDEST = "cat index_copy rnn stack"

_CUDA_LOWER = "addmv addr chain_matmul einsum gru_cell gru_layer lstm_cell multi_dot mv rnn_relu_cell rnn_tanh_cell"
_CUDA_FLOAT32 = """
    acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm interpolate layer_norm log log10
    log1p log2 log_softmax logsumexp matrix_norm native_group_norm native_layer_norm norm pdist pow reciprocal renorm
    rms_norm rsqrt sinh softmax softplus sum tan vector_norm
"""
_CUDA_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sample index_put scatter_add tensordot vdot"


def _table(lower: str, float32: str, widest: str, refused: str = "", unchanged: str = "") -> dict[str, Rule]:
    return {
        name: rule
        for rule, names in zip(Rule, (lower, float32, widest, refused, unchanged), strict=True)
        for name in names.split()
    }


RULES = {
    "cpu": _table(_LOWER, _FLOAT32 + _CPU_FLOAT32, _CPU_WIDEST, unchanged="addmv addr dot mv vdot"),
    "cuda": _table(_LOWER + _CUDA_LOWER, _FLOAT32 + _CUDA_FLOAT32, _CUDA_WIDEST, "binary_cross_entropy"),
}

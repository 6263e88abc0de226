"""Accounts for every operator of `symtracec --list-ops`."""

import re
import subprocess
import textwrap

from bench.operators.cases import Case

# Each word after a colon is the operator before it under another name, or with its arguments or
# results arranged otherwise. So is special_X for X.
OTHER_FORMS = """
abs: absolute
acos: arccos
acosh: arccosh
adaptive_avg_pool1d: _adaptive_avg_pool1d
adaptive_avg_pool2d: _adaptive_avg_pool2d
adaptive_avg_pool3d: _adaptive_avg_pool3d
asin: arcsin
asinh: arcsinh
atan: arctan
atan2: arctan2
atanh: arctanh
batch_norm: _batch_norm_with_update _native_batch_norm_legit _native_batch_norm_legit_functional
batch_norm: _native_batch_norm_legit_no_training cudnn_batch_norm native_batch_norm
bitwise_and: __and__
bitwise_left_shift: __lshift__
bitwise_not: __invert__
bitwise_or: __or__
bitwise_right_shift: __rshift__
bitwise_xor: __xor__
cat: concat concatenate
cdist: _cdist_forward
channel_shuffle: native_channel_shuffle
clamp: clip
clone: lift_fresh_copy
conj_physical: _conj_physical
conv2d: _convolution _convolution_mode convolution cudnn_convolution
digamma: special_psi
div: divide true_divide
embedding_bag: _embedding_bag _embedding_bag_forward_only
fft_fft: _fft_c2c
fft_irfft: _fft_c2r
fft_rfft: _fft_r2c
ge: greater_equal
grid_sampler: grid_sampler_2d grid_sampler_3d
group_norm: native_group_norm
gt: greater
igamma: special_gammainc
igammac: special_gammaincc
index: _unsafe_index
index_put: _unsafe_index_put
layer_norm: native_layer_norm
le: less_equal
linalg_cholesky: cholesky linalg_cholesky_ex
linalg_cross: cross
linalg_det: _linalg_det det
linalg_eigh: _linalg_eigh
linalg_householder_product: orgqr
linalg_inv: inverse linalg_inv_ex
linalg_lu_factor: _lu_with_info linalg_lu_factor_ex
linalg_lu_solve: lu_solve
linalg_matrix_exp: matrix_exp
linalg_matrix_power: matrix_power
linalg_pinv: pinverse
linalg_qr: qr
linalg_slogdet: _linalg_slogdet slogdet
linalg_solve: _linalg_solve_ex linalg_solve_ex
linalg_svd: _linalg_svd svd
log_softmax: _log_softmax
lt: less
matmul: linalg_matmul
mul: multiply
mvlgamma: special_multigammaln
ne: not_equal
neg: negative
nll_loss_nd: nll_loss nll_loss2d nll_loss2d_forward nll_loss_forward
normal: normal_functional
outer: ger
pad: constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
pad: replication_pad1d replication_pad2d replication_pad3d
pdist: _pdist_forward
scaled_dot_product_attention: _scaled_dot_product_cudnn_attention
scaled_dot_product_attention: _scaled_dot_product_efficient_attention
scaled_dot_product_attention: _scaled_dot_product_flash_attention
scaled_dot_product_attention: _scaled_dot_product_flash_attention_for_cpu
sigmoid: special_expit
softmax: _softmax
special_i0: i0 special_modified_bessel_i0
special_i1: special_modified_bessel_i1
sub: subtract
to: _to_copy type_as
trapezoid: trapz
trunc: fix
_unique2: _unique
vstack: row_stack
"""

# Views, sizes, checks, tensors that are left empty, and control flow, whose work is its regions'.
NO_WORK = """
_assert_async _assert_scalar _assert_tensor_metadata _conj _linalg_check_errors _local_scalar_dense
_unsafe_view adjoint alias as_strided atleast_1d atleast_2d atleast_3d broadcast_tensors
broadcast_to chunk conj detach diagonal dsplit empty empty_like empty_permuted empty_strided expand
expand_as export.access_subclass_inner_tensor flatten functorch._add_batch_dim
functorch._remove_batch_dim functorch._vmap_decrement_nesting functorch._vmap_increment_nesting
functorch.lazy_load_decompositions higher_order.cond higher_order.map_impl higher_order.scan
higher_order.while_loop hsplit imag is_nonzero item lift_fresh linalg_diagonal mH mT matrix_H
meshgrid moveaxis movedim narrow new_empty numel numpy_T permute positive ravel real reshape
reshape_as resolve_conj resolve_neg scalar_tensor select size slice split split_with_sizes squeeze
swapaxes swapdims sym_constrain_range sym_constrain_range_for_size sym_numel sym_size
sym_storage_offset sym_stride t tensor_split transpose unbind unflatten unfold unsafe_chunk
unsafe_split unsafe_split_with_sizes unsqueeze view view_as view_as_complex view_as_real vsplit
"""


def listed_operators() -> list[str]:
    """One on complex tensors has the prefix "complex:"."""
    table = subprocess.check_output(["symtracec", "--list-ops"], text=True)
    return [
        f"complex:{name}" if row.startswith("| on complex") else name
        for row in table.splitlines()
        for name in re.findall("`(.*?)`", row)
    ]


def report(cases: list[Case]) -> None:
    timed = {name for case in cases for name in case.operators()}
    rows = [line.split(":") for line in OTHER_FORMS.strip().splitlines()]
    usual = {other: name for name, others in rows for other in others.split()}

    def status(listed: str) -> str:
        prefix, colon, name = listed.rpartition(":")
        if name in NO_WORK.split():
            return "No work to time"
        kinds = {prefix + colon, "complex:"}  # some real operators make complex tensors
        if any(kind + name in timed for kind in kinds):
            return "Timed"
        if any(kind + usual.get(name, name.removeprefix("special_")) in timed for kind in kinds):
            return "Timed in another form"
        return "No case"

    operators = listed_operators()
    print(f"\nTimed: {sum(status(name) == 'Timed' for name in operators)} of {len(operators)}.")
    for heading in ("Timed in another form", "No work to time", "No case"):
        names = [name for name in operators if status(name) == heading]
        print("\n" + textwrap.fill(f"{heading} ({len(names)}): {' '.join(names)}", 100))

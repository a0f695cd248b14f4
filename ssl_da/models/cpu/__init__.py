"""The operations of `models.standard`, optimized for XLA's CPU compiler.

XLA runs a bfloat16 matrix product two to five times faster than a convolution, so these use only
matrix products and elementwise passes. Maps are [C, H, W, N]: a spatial shift then copies long
contiguous blocks, and no product needs a transposed left operand, which has no fast kernel.
"""

from ssl_da.models.cpu.attention import compute_attention
from ssl_da.models.cpu.convolution import conv, matmul
from ssl_da.models.cpu.maps import (
    CHANNEL_AXIS,
    broadcast_per_group,
    compute_channel_sums,
    from_nhwc,
    to_nhwc,
)
from ssl_da.models.cpu.pooling import max_pool

__all__ = [
    "CHANNEL_AXIS",
    "broadcast_per_group",
    "compute_attention",
    "compute_channel_sums",
    "conv",
    "from_nhwc",
    "matmul",
    "max_pool",
    "to_nhwc",
]

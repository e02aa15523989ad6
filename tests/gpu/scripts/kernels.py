"""Triton kernels that every variant can build. Each is one block, and takes x, y, z and out."""

import triton
import triton.language as tl


@triton.jit
def max_of_abs(x, y, z, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.maximum(tl.abs(tl.load(x + i)), tl.load(y + i)))


@triton.jit
def max_of_negated(x, y, z, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.maximum(tl.maximum(-tl.load(x + i), tl.load(y + i)), tl.load(z + i)))


@triton.jit
def max_by_where(x, y, z, out, N: tl.constexpr):
    """As Inductor writes a maximum."""
    i = tl.arange(0, N)
    a, b, c = -tl.load(x + i), tl.load(y + i), tl.load(z + i)
    larger = tl.where(a > b, a, b)
    tl.store(out + i, tl.where(larger > c, larger, c))


@triton.jit
def negative_quotient(x, y, z, out, N: tl.constexpr):
    i = tl.arange(0, N)
    aligned = tl.multiple_of(out + i, 16)  # as a launch would tell Triton
    tl.store(aligned, tl.load(x + 32 + (i - N // 2) // 32))


@triton.jit
def matmul(x, y, z, out, N: tl.constexpr):
    rows, columns, inner = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 32)
    total = tl.zeros((N, N), tl.float32)
    for start in range(0, N, 32):
        left = tl.load(x + rows * N + start + inner[None, :])
        total += tl.dot(left, tl.load(y + (start + inner[:, None]) * N + columns))
    tl.store(out + rows * N + columns, total)


@triton.jit
def attention(x, y, z, out, N: tl.constexpr):
    """Causal, with the running softmax of FlashAttention."""
    rows, columns, block = tl.arange(0, N), tl.arange(0, N)[None, :], tl.arange(0, 32)
    queries = tl.load(x + rows[:, None] * N + columns)
    top = tl.zeros((N,), tl.float32) - 1e9
    weight, total = tl.zeros((N,), tl.float32), tl.zeros((N, N), tl.float32)
    for start in range(0, N, 32):
        places = (start + block[:, None]) * N + columns
        scores = tl.dot(queries, tl.trans(tl.load(y + places))) * 0.125
        scores = tl.where(rows[:, None] >= start + block[None, :], scores, -1e9)
        new_top = tl.maximum(top, tl.max(scores, 1))
        shares, fading = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        weight = weight * fading + tl.sum(shares, 1)
        total = total * fading[:, None] + tl.dot(shares.to(tl.float16), tl.load(z + places))
        top = new_top
    tl.store(out + rows[:, None] * N + columns, total / weight[:, None])


@triton.jit
def reduction(x, y, z, out, N: tl.constexpr):
    """Each row's logsumexp."""
    rows = tl.arange(0, N)
    values = tl.load(x + rows[:, None] * N + rows[None, :])
    top = tl.max(values, 1)
    tl.store(out + rows, top + tl.log(tl.sum(tl.exp(values - top[:, None]), 1)))

"""Generates the permutation set of the jigsaw task."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

MAX_PERMUTATIONS = 5000
_MAX_CANDIDATE_COUNT = math.factorial(9)


def _generate_candidates(tile_count: int) -> Array:
    """Returns [tile_count, M]: all permutations, or a fixed sample if there are more than 9!."""
    if math.factorial(tile_count) <= _MAX_CANDIDATE_COUNT:
        ranks = jnp.arange(math.factorial(tile_count))
        digits = [ranks // math.factorial(base - 1) % base for base in range(tile_count, 0, -1)]
        lehmer_codes = jnp.stack(digits)
    else:
        bases = jnp.arange(tile_count, 0, -1)[:, None]
        shape = (tile_count, _MAX_CANDIDATE_COUNT)
        lehmer_codes = jax.random.randint(jax.random.key(0), shape, minval=0, maxval=bases)

    def decode_digit(step: Array, codes: Array) -> Array:
        """Decodes from the right, by incrementing each later entry that is not smaller."""
        position = tile_count - 1 - step
        is_later = jnp.arange(tile_count)[:, None] > position
        return codes + (is_later & (codes >= codes[position]))

    return lax.fori_loop(0, tile_count, decode_digit, lehmer_codes).astype(jnp.uint8)


def get_max_permutation_count(grid: int) -> int:
    """Returns the largest supported number of non-identity permutations of grid x grid tiles."""
    return min(math.factorial(grid * grid) - 1, MAX_PERMUTATIONS)


@functools.partial(jax.jit, static_argnums=(0, 1))
def max_hamming_permutations(grid: int, count: int) -> Array:
    """Greedily selects tile permutations with large pairwise Hamming distances.

    Each permutation maximizes the minimum distance to those before it. Ties are broken by the
    largest sum of distances.

    Args:
      grid: The number of tiles per side.
      count: The number of permutations, excluding the identity.

    Returns:
      Int32 [count + 1, grid * grid]. Row 0 is the identity.

    Raises:
      ValueError: If `count` is not from 1 to `get_max_permutation_count(grid)`.
    """
    max_count = get_max_permutation_count(grid)
    if not 0 < count <= max_count:
        raise ValueError(f"count must be from 1 to {max_count} for grid={grid}; got {count}.")
    tile_count = grid * grid
    candidates = _generate_candidates(tile_count)
    # Exceeds any sum of distances, so the sum only breaks ties.
    min_distance_weight = tile_count * count + 1

    def select_farthest(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], Array]:
        latest, min_distances, total_distances = carry
        distances = sum((candidates[i] != latest[i]).astype(jnp.int32) for i in range(tile_count))
        min_distances = jnp.minimum(min_distances, distances)
        total_distances += distances
        farthest_index = jnp.argmax(min_distances * min_distance_weight + total_distances)
        return (candidates[:, farthest_index], min_distances, total_distances), latest

    zeros = jnp.zeros(candidates.shape[1], jnp.int32)
    identity = jnp.arange(tile_count, dtype=jnp.uint8)
    initial_carry: tuple[Array, ...] = (identity, zeros + tile_count, zeros)
    _, permutations = lax.scan(select_farthest, initial_carry, length=count + 1)
    return permutations.astype(jnp.int32)

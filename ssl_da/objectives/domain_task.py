"""The self-supervised domain classification task of SSG (Yuan et al., 2022)."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ssl_da import losses
from ssl_da.models import layers
from ssl_da.objectives.hooks import Examples, Preparation
from ssl_da.objectives.term import Context, Metrics, Pass, Term, create_accuracy_metric


class DomainTask(Term):
    """Classifies the domain of each image, without gradient reversal.

    It uses the domain logits of a graph head if there is one, and otherwise its own linear head.
    """

    @nn.compact
    def __call__(self, context: Context) -> tuple[Array, Metrics]:
        linear_head = layers.Dense(context.num_domains, name="head")

        def compute_domain_logits(forward_pass: Pass) -> Array:
            if forward_pass.domain_logits is None:
                return linear_head(forward_pass.features)
            return forward_pass.domain_logits

        passes = [context.passes[view] for view in self.views()]
        logits = jnp.concatenate([compute_domain_logits(forward_pass) for forward_pass in passes])
        domains = jnp.concatenate([forward_pass.domains for forward_pass in passes])
        loss = losses.cross_entropy(logits, domains, axis_name=context.axis_name)
        # A hint leaks the domain label, so the accuracy covers only examples without one.
        has_hint = jnp.concatenate([forward_pass.has_hint for forward_pass in passes])
        return loss, {"accuracy": create_accuracy_metric(logits, domains, ~has_hint)}


class DomainMasking(Preparation):
    """Implements SSG's mask token.

    Each (image, domain) pair is masked with probability `mask_ratio`. An unmasked pair adds the
    scalar `hint` to the node of the image's domain, or subtracts it from another domain's node.
    """

    def scalar_names(self) -> tuple[str, ...]:
        return "mask_ratio", "hint"

    def prepare(self, examples: Examples, scalars: Mapping[str, Array]) -> Examples:
        noise = jax.vmap(lambda key: jax.random.uniform(key, [examples.num_domains]))(examples.keys)
        signs = 2 * jax.nn.one_hot(examples.domains, examples.num_domains) - 1
        hints = jnp.where(noise < scalars["mask_ratio"], 0, scalars["hint"] * signs)
        return dataclasses.replace(examples, hints=hints)

import jax
import numpy as np

from ssl_da.models import layers, vit


def test_module_fields_determine_shapes():
    network = vit.Dinov2(
        patch_size=4, trained_grid_size=5, width=12, depth=2, num_heads=3, mlp_width=20
    )

    def initialize_network(images):
        maps = layers.from_images(images)
        maps, variables = network.init_with_output(jax.random.key(0), maps, None, method="convolve")
        return layers.to_images(maps), variables["params"]

    maps, params = jax.eval_shape(initialize_network, np.zeros((2, 12, 12, 3), np.float32))
    assert maps.shape == (2, 3, 3, 24)
    assert params["projection"]["kernel"].shape == (4, 4, 3, 12)
    assert params["position_embeddings"].shape == (1, 26, 12)
    assert params["layer_1"]["fc1"]["kernel"].shape == (12, 20)
    assert "layer_2" not in params

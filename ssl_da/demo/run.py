"""Trains and compares the demo's source-only and adapted models."""

from pathlib import Path

from ssl_da.api import fit
from ssl_da.config import terms
from ssl_da.config.loading import load_config
from ssl_da.demo import digits
from ssl_da.demo.figure import save_demo_figure

_SHARED_OVERRIDES = {
    "model.backbone": "digits",
    "data.image_size": 16,
    "augment.min_area": 0.5,
    "augment.flip": 0.0,
    "augment.grey_tile": 0.0,
    "data.target_optional": True,
    "train.batch_size": 32,
    "train.optimizer": "adam",
    "train.steps": 2500,
}


def run_demo(output_directory: Path, seed: int) -> tuple[dict[str, float], Path]:
    """Trains on printed digits with and without adaptation, and evaluates on handwritten ones.

    Args:
      output_directory: Receives a workdir for each model, and the figure.
      seed: The training seed. The datasets do not depend on it.

    Returns:
      The target accuracy by model name, and the path of the figure.
    """
    adapted_config = load_config(
        "default:rotation", {"augment.beta": 0.6, "loss.entropy.weight": 0.3}
    )
    adapted_config.loss.diversity = terms.diversity(1.0)
    configs = {"source only": load_config("pacs_da:deepall"), "adapted": adapted_config}
    source_images, source_labels = digits.render_printed_digits()
    target_images, target_labels = digits.load_handwritten_digits()

    accuracies, predictions_by_model = {}, {}
    for model_name, config in configs.items():
        model = fit(
            (source_images, source_labels),
            (target_images, target_labels),
            config=config,
            overrides=_SHARED_OVERRIDES | {"seed": seed},
            workdir=output_directory / f"{model_name.replace(' ', '_')}_seed{seed}",
        )
        accuracies[model_name] = model.evaluate(target_images, target_labels)["accuracy"]
        predictions_by_model[model_name] = model.predict(target_images)

    figure_path = output_directory / f"demo_seed{seed}.png"
    save_demo_figure(
        figure_path,
        source_images=source_images,
        target_images=target_images,
        target_labels=target_labels,
        predictions_by_model=predictions_by_model,
    )
    return accuracies, figure_path

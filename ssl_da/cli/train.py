"""The `demo`, `configs`, `train` and `fetch` commands."""

import argparse
from pathlib import Path
from typing import Any

import ssl_da
from ssl_da.cli import options
from ssl_da.errors import UserError, format_list
from ssl_da.utils.escaping import sanitize_line

_MAX_ABSENT_CLASSES = 30


def _run_demo(args: argparse.Namespace) -> None:
    from ssl_da.demo.run import run_demo

    accuracies, figure_path = run_demo(Path(args.workdir), args.seed)
    print("Trained on printed digits, tested on handwritten ones.")
    for model_name, accuracy in accuracies.items():
        print(f"Target accuracy, {model_name + ':':13}{accuracy:.1%}")
    print(f"Figure: {figure_path}")


def _print_configs(_: argparse.Namespace) -> None:
    from ssl_da.config.loading import list_configs

    descriptions = dict(list_configs())
    column_width = max(len(spec) for spec in descriptions)
    for spec, description in descriptions.items():
        print(f"{spec:{column_width}}  {description}")


def _run_train(args: argparse.Namespace) -> None:
    config = ssl_da.load_config(args.config, args.overrides)
    options.apply_data_options(args, config)
    # Imported after the config has loaded, so that an invalid one fails without importing JAX.
    from ssl_da.runtime import distributed

    results = ssl_da.train_and_evaluate(config, args.workdir)
    if distributed.is_primary():
        _print_results(results)


def _format_accuracy(accuracy: float | None, missing_reason: str = "") -> str:
    return f"not measured ({missing_reason})" if accuracy is None else f"{accuracy:.2%}"


def _print_results(results: dict[str, Any]) -> None:
    print(f"Selected step        {results['selected_step']} of {results['steps']}")
    validation = _format_accuracy(results["val_accuracy"], "the validation split is empty")
    print(f"Validation accuracy  {validation}")
    target_reason = "no target" if results["target_images"] == 0 else "no labels to score"
    print(f"Target accuracy      {_format_accuracy(results['target_accuracy'], target_reason)}")
    if results["target_accuracy"] is not None:
        print(f"Mean over classes    {_format_accuracy(results['target_mean_class_accuracy'])}")
    if results["target_images_in_sources"]:
        print(
            f"Not scored           {results['target_images_in_sources']} of "
            f"{results['target_images']} target images, which are also in the sources"
        )
    if results.get("check_accuracy") is not None:
        print(f"Check set accuracy   {_format_accuracy(results['check_accuracy'])}")
    if class_fractions := results.get("predicted_shares"):
        labels = sorted(class_fractions, key=class_fractions.get, reverse=True)
        distribution = format_list(f"{label} {class_fractions[label]:.0%}" for label in labels)
        print(f"Predicted classes    {sanitize_line(distribution)}")
    if absent_classes := results.get("absent_classes"):
        class_list = format_list(absent_classes, _MAX_ABSENT_CLASSES)
        print(f"Classes estimated to be absent from the target: {sanitize_line(class_list)}")
    if skipped_images := results.get("skipped_images"):
        print(f"Skipped {len(skipped_images)} unreadable image(s); results.json lists them.")


def _run_fetch(args: argparse.Namespace) -> None:
    from ssl_da.config.loading import apply_overrides
    from ssl_da.models.backbones import DEFAULT_BACKBONES, apply_backbone_defaults
    from ssl_da.models.pretrained import locate_weights

    config = ssl_da.load_config(args.config, args.overrides)
    # If model.backbone is unset, it depends on the data, so every candidate is fetched.
    backbones = [config.model.backbone] if config.model.backbone else DEFAULT_BACKBONES
    weight_specs = []
    for backbone in backbones:
        backbone_config = apply_overrides(config, {"model.backbone": backbone})
        weight_spec = apply_backbone_defaults(backbone_config).model.pretrained
        if weight_spec in ("none", "auto"):
            raise UserError(
                f"model.pretrained={weight_spec!r} names no downloadable weights for "
                f"model.backbone={backbone!r}. Set model.pretrained to a Hugging Face model, "
                "or select another backbone."
            )
        weight_specs.append(weight_spec)
    for weight_spec in dict.fromkeys(weight_specs):
        print(locate_weights(weight_spec))


def add_commands(subparsers: options.Subparsers) -> None:
    """Registers `demo`, `configs`, `train` and `fetch` with `subparsers`."""
    demo_parser = options.add_command(
        subparsers, "demo", _run_demo, "adapt from printed to handwritten digits, with no download"
    )
    demo_parser.add_argument("--workdir", default="runs/demo", help="default: %(default)s")
    demo_parser.add_argument("--seed", type=int, default=0)

    options.add_command(subparsers, "configs", _print_configs, "list every config and variant")

    train_parser = options.add_command(
        subparsers, "train", _run_train, "train a classifier, or resume the run in --workdir"
    )
    train_parser.add_argument(
        "--workdir", required=True, help="directory for checkpoints, metrics and results"
    )
    options.add_data_options(train_parser)
    options.add_config_option(train_parser)

    fetch_parser = options.add_command(
        subparsers, "fetch", _run_fetch, "download a config's pretrained weights; print their path"
    )
    options.add_config_option(fetch_parser)

"""The `evaluate`, `predict`, `export` and `explain` commands, which load a trained model."""

import argparse
import functools
import json
import logging
from pathlib import Path

import ssl_da
from ssl_da.cli import options
from ssl_da.utils.escaping import sanitize_line
from ssl_da.utils.files import as_path, check_distinct_output

logger = logging.getLogger(__name__)

_IMAGES_HELP = "a directory, an archive, an image or a table"


def _load_model(args: argparse.Namespace) -> "ssl_da.Model":
    return ssl_da.load(args.workdir, ten_crop=args.ten_crop, last=args.last)


def _run_evaluate(args: argparse.Namespace) -> None:
    metrics = _load_model(args).evaluate(args.data, skip_unreadable=args.skip_unreadable)
    for message in metrics.get("skipped_images", ()):
        logger.warning("Skipped %s", sanitize_line(message))
    if args.json:
        print(json.dumps(metrics, indent=2))
        return
    print(f"Accuracy {metrics['accuracy']:.2%} on {metrics['num_images']} images")
    print(f"Mean over classes {metrics['mean_class_accuracy']:.2%}")
    for label, class_metrics in metrics["per_class"].items():
        accuracy, image_count = class_metrics["accuracy"], class_metrics["num_images"]
        print(f"{accuracy:8.2%} {image_count:7d}  {sanitize_line(str(label))}")


def _check_predict_outputs(args: argparse.Namespace) -> None:
    from ssl_da.data.formats import list_input_paths
    from ssl_da.inference import prediction_files
    from ssl_da.storage.workdir import Workdir

    used_paths = [("--images", path) for spec in args.images for path in list_input_paths(spec)]
    for option, output, check_output in (
        ("--output", args.output, prediction_files.check_csv_output),
        ("--features", args.features, prediction_files.check_features_output),
    ):
        if output is not None:
            path = as_path(output)
            check_distinct_output(path, option=option, other_paths=used_paths)
            Workdir(args.workdir).check_output_path(path, option=option)
            check_output(path)
            used_paths.append((option, path))


def _run_predict(args: argparse.Namespace) -> None:
    from ssl_da.data.reader import UnreadableImagesError
    from ssl_da.inference import prediction_files
    from ssl_da.inference.outputs import concatenate_predictions

    _check_predict_outputs(args)
    output_path = as_path(args.output)
    classify = functools.partial(
        _load_model(args).classify,
        top_k=args.top_k,
        features=bool(args.features),
        mark_unknown=args.mark_unknown,
    )
    predictions = concatenate_predictions([classify(spec) for spec in args.images])
    prediction_files.write_csv(predictions, output_path)
    if args.features:
        prediction_files.write_features(predictions, as_path(args.features))
    print(f"Wrote {len(predictions.paths)} predictions to {output_path}")
    if predictions.unreadable:
        raise UnreadableImagesError(predictions.unreadable)


def _run_export(args: argparse.Namespace) -> None:
    _load_model(args).export(args.output)
    print(f"Wrote a SavedModel to {args.output}")


def _run_explain(args: argparse.Namespace) -> None:
    from ssl_da.data.reader import UnreadableImagesError
    from ssl_da.inference.overlays import save_explanations

    basenames = [Path(workdir).absolute().name for workdir in args.workdir]
    has_unique_basenames = len(set(basenames)) == len(basenames)
    model_names = basenames if has_unique_basenames else args.workdir
    models = dict(zip(model_names, map(ssl_da.load, args.workdir), strict=True))
    output_directory = as_path(args.output)
    image_count, read_errors = save_explanations(models, args.images, output_directory, args.label)
    print(f"Wrote {image_count} images to {output_directory}")
    if read_errors:
        raise UnreadableImagesError(read_errors)


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `_load_model` reads."""
    parser.add_argument("--workdir", required=True, help="workdir of the training run")
    parser.add_argument(
        "--last", action="store_true", help="load the last checkpoint instead of the selected one"
    )
    parser.add_argument(
        "--ten-crop",
        action=argparse.BooleanOptionalAction,
        help="average ten crops of each image; default: the run's model.ten_crop",
    )


def _add_evaluate_command(subparsers: options.Subparsers) -> None:
    parser = options.add_command(
        subparsers, "evaluate", _run_evaluate, "compute a model's accuracy on labelled images"
    )
    _add_model_options(parser)
    parser.add_argument("--data", required=True, metavar="DIR", help="labelled images")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    options.add_skip_unreadable_option(parser)


def _add_predict_command(subparsers: options.Subparsers) -> None:
    parser = options.add_command(
        subparsers, "predict", _run_predict, "write each image's class and confidence to a CSV file"
    )
    _add_model_options(parser)
    parser.add_argument(
        "--images",
        required=True,
        action="append",
        metavar="PATH",
        help=f"{_IMAGES_HELP}; may be repeated",
    )
    parser.add_argument("--output", required=True, metavar="F.csv")
    parser.add_argument(
        "--top-k", type=int, default=1, metavar="K", help="write the K most probable classes"
    )
    parser.add_argument("--features", metavar="F.npz", help="also write each image's features")
    parser.add_argument(
        "--mark-unknown",
        action="store_true",
        help="add a column that flags images outside every known class",
    )


def _add_export_command(subparsers: options.Subparsers) -> None:
    parser = options.add_command(
        subparsers,
        "export",
        _run_export,
        "write a TensorFlow SavedModel that runs without ssl-da or JAX",
    )
    _add_model_options(parser)
    parser.add_argument("--output", required=True, metavar="DIR")


def _add_explain_command(subparsers: options.Subparsers) -> None:
    parser = options.add_command(
        subparsers, "explain", _run_explain, "render class activation maps of one or more models"
    )
    parser.add_argument(
        "--workdir",
        required=True,
        action="append",
        help="workdir of a training run; may be repeated",
    )
    parser.add_argument("--images", required=True, metavar="PATH", help=_IMAGES_HELP)
    parser.add_argument("--output", required=True, metavar="DIR")
    parser.add_argument(
        "--label", metavar="CLASS", help="the class to explain; default: the predicted class"
    )


def add_commands(subparsers: options.Subparsers) -> None:
    """Registers `evaluate`, `predict`, `export` and `explain` with `subparsers`."""
    _add_evaluate_command(subparsers)
    _add_predict_command(subparsers)
    _add_export_command(subparsers)
    _add_explain_command(subparsers)

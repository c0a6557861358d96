"""Predict the memory of a batch size and a number of workers, from a finished run.

Examples:
  trainready estimate results --batch-size 256 --num-workers 8
  trainready estimate results --batch-size 256 --num-workers 8 --gpus-per-node 4 --json
"""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from trainready._cli.options import positive


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="a results folder in which the memory stage has run")
    parser.add_argument("--batch-size", type=positive, metavar="B", help="for each GPU; the run's if not given")
    parser.add_argument("--num-workers", type=_count, default=2, metavar="W", help="for each GPU; 2 if not given")
    parser.add_argument("--prefetch-factor", type=positive, default=2, metavar="P", help="2 if not given")
    parser.add_argument(
        "--loader",
        choices=("dataloader", "image_loader", "image_loader_cached"),
        default="dataloader",
        help="a standard DataLoader if not given",
    )
    parser.add_argument("--gpus-per-node", type=positive, metavar="G", help="the run's if not given")
    parser.add_argument("--json", action="store_true", help="print JSON, with sizes in MiB")


def run(arguments: Namespace) -> int:
    from trainready._cli.memory_text import prediction_text
    from trainready._engine.run import Run
    from trainready._errors import TrainreadyError
    from trainready._stages.memory.prediction import predict
    from trainready._stages.memory.result import LoaderSetting, MemoryFitResult

    fit = Run(arguments.results).optional_result("memory_fit", MemoryFitResult)
    if fit is None:
        raise TrainreadyError(
            f"{arguments.results} has no memory measurements for its latest settings. "
            "Run the workflow's memory target, or all of it, and try again."
        )
    basis = fit.basis.model_copy(update={"gpus_per_node": arguments.gpus_per_node or fit.basis.gpus_per_node})
    setting = LoaderSetting(
        loader=arguments.loader,
        batch_size=arguments.batch_size or fit.headline.setting.batch_size,
        num_workers=arguments.num_workers,
        prefetch_factor=arguments.prefetch_factor,
    )
    prediction = predict(basis, setting)
    if arguments.json:
        figures = prediction.model_dump(exclude={"setting"})
        print(json.dumps({"schema_version": 1, **setting.model_dump(), **figures}, indent=2))
    else:
        print(prediction_text(basis, prediction))
    return 0


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)

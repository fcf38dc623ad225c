"""`boxwise demo`: one image and its labels through the operators, into one picture."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from boxwise.cli.demo.picture import compose
from boxwise.cli.demo.scene import generate_scene
from boxwise.cli.demo.steps import Runner, Timing, run_steps
from boxwise.cli.devices import Device
from boxwise.cli.messages import say
from boxwise.labels.formats import dota
from boxwise.labels.images import image_format, read_image, write_image
from boxwise.labels.output import check_output
from boxwise.labels.source import Source


def demo(
    image: Annotated[Path | None, typer.Argument(help="An image. Without one, a scene is generated.")] = None,
    labels: Annotated[Path | None, typer.Argument(help="The image's DOTA label file.")] = None,
    device: Annotated[Device, typer.Option(help="Where the operators run; cuda needs PyTorch.")] = Device.CPU,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path("demo.png"),
) -> None:
    """Flip, decode, overlap, crop and draw the boxes of one image; write a picture and time each step."""
    if image is not None and labels is None:
        raise typer.BadParameter("give the image's DOTA label file too, or neither file", param_hint="LABELS")
    image_format(output)
    check_output(output, [path for path in (image, labels) if path is not None])
    if image is None or labels is None:
        pixels, quads, names = generate_scene()
    else:
        pixels, objects = read_image(image), dota.read(Source.of_file(labels))
        quads, names = objects.quads, [objects.classes[index] for index in objects.class_index]

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    with console.status("Starting") as status:
        try:
            runner = Runner(device, lambda step: status.update(f"Running {step}; its first call ever compiles it"))
            result = run_steps(runner, pixels, quads, names)
        except RuntimeError as error:  # no PyTorch, Triton, C compiler, GPU or memory on it
            if device is Device.CPU:
                raise
            raise typer.BadParameter(str(error), param_hint="--device") from None
    write_image(output, compose(result))

    height, width, _ = pixels.shape
    say(f"{image or 'Generated scene'}: {width} x {height} pixels, {len(quads):,} objects, on {device}")
    console.print(_table(runner.timings))
    say("A first call includes compiling its kernels, or loading them from the cache on disk.")
    if (known := result.overlaps[np.isfinite(result.overlaps)]).size:
        say(f"Mean IoU of the decoded boxes with the truth: {known.mean():.3f}")
    say(f"Wrote {output}")


def _table(timings: list[Timing]) -> Table:
    table = Table("Step", "Work", box=box.SIMPLE_HEAD)
    table.add_column("First call, ms", justify="right")
    table.add_column("Later calls, ms", justify="right")
    for timing in timings:
        table.add_row(timing.step, timing.work, f"{timing.first * 1e3:,.1f}", f"{timing.later * 1e3:,.3f}")
    return table

"""The demo's own calls, for `boxwise warmup`: a GPU kernel is compiled for its very options."""

from boxwise.cli.demo.scene import generate_scene
from boxwise.cli.demo.steps import Runner, run_steps
from boxwise.ops.samples import Samples


def warm_up(samples: Samples) -> None:
    run_steps(Runner(samples.device, lambda step: None), *generate_scene())

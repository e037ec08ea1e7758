"""`halftone init --data` and `dvc repro`, beside a bare script for the same features.

Run it as `python -m benchmarks.probe`. Start-up is what each side takes on a handful of photos, and is left
out of the ratios.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.growth import add_photos, run
from benchmarks.race import print_table
from benchmarks.workspace import params_with
from halftone.core.params import load_params, yaml_text
from halftone.project.scaffold.create import PHOTOS_DIR, create_project

HANDFUL = 40
BARE_SCRIPT = """
import sys, torch
from torchvision import datasets, transforms
from transformers import Dinov2Model
from halftone.core.device.precision import has_half_kernels

size, device = int(sys.argv[2]), "cuda" if torch.cuda.is_available() else "cpu"
view = transforms.Compose([
    transforms.Resize(size, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(size),
    transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
])
loader = torch.utils.data.DataLoader(datasets.ImageFolder(sys.argv[1], view), 16, num_workers=2)
model, features = Dinov2Model.from_pretrained("facebook/dinov2-small").to(device).eval(), []
half = device == "cuda" or has_half_kernels("bf16")
with torch.inference_mode(), torch.autocast(device, torch.bfloat16, half):
    for images, _ in loader:
        output = model(images.to(device), output_hidden_states=True)
        last, middle = output.last_hidden_state, model.layernorm(output.hidden_states[8])
        features.append(torch.cat([last[:, 0], last[:, 1:].mean(1), middle[:, 1:].mean(1)], 1).cpu())
torch.save(torch.cat(features), "features.pt")
"""


def timed(scratch: Path, images: int, size: int, races: bool) -> list[tuple[float, float]]:
    """The first run, the run after 2 % more photos, and the bare script."""
    project, photos = scratch / f"project-{images}", scratch / f"photos-{images}"
    add_photos(photos, range(images))
    create_project(project, photos)
    params = params_with({"recipes.probe.image_size": size}, load_params(project / "params.yaml"))
    (project / "params.yaml").write_text(yaml_text(params))
    first = run(project, "-m", "dvc", "repro")
    add_photos(project / PHOTOS_DIR, range(images, images + max(1, images // 50)))
    again = run(project, "-m", "dvc", "repro")
    return [first, again, *([run(scratch, "-c", BARE_SCRIPT, str(photos), str(size))] if races else [])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2500)
    parser.add_argument("--size", type=int, default=224, help="in pixels")
    parser.add_argument("--memory-only", action="store_true", help="leave out the bare script and start-up")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        whole = timed(Path(scratch), options.images, options.size, not options.memory_only)
        if options.memory_only:
            print(f"Peak memory on {options.images:,} photos: {max(mb for _, mb in whole):.0f} MB")
            return
        start_up = timed(Path(scratch), HANDFUL, options.size, True)
    net = [all_in[0] - idle[0] for all_in, idle in zip(whole, start_up, strict=True)]
    ratios = f"{net[0] / net[2]:.2f}× the bare script", f"{net[1] / net[0]:.2f}× the first run", ""
    names = "First `dvc repro`", "After 2 % more photos", "Bare script"
    rows: list[list[object]] = [
        [name, f"{seconds:.0f}", f"{idle[0]:.0f}", ratio, f"{peak:.0f}"]
        for name, (seconds, peak), idle, ratio in zip(names, whole, start_up, ratios, strict=True)
    ]
    print_table(
        f"{options.images:,} photos", ["Run", "Seconds", "Start-up, s", "Without it", "Peak, MB"], rows
    )


if __name__ == "__main__":
    main()

"""Redraw the pictures that the manual's own examples save."""

import contextlib
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

FOLDER = Path(__file__).resolve().parent

with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    for page in "tutorial.md", "api.md":
        text = (FOLDER.parent / page).read_text("utf-8")
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for path in Path().glob("*.png"):  # a palette makes the files a third of the size
        picture = Image.open(path).convert("RGB")
        picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1000)
        picture.save(FOLDER / path.name, optimize=True)

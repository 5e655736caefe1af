"""Small tables in CAPRI-CT's layout, from a formula."""

import io
from itertools import product

import numpy as np
from PIL import Image

HEADER = "Filename,Classification,Voltage,Time,CNR,SNR\n"
HOLES = 40


def true_snr(hole, kvp, mas):
    return (1 + hole % 8) * (120 / kvp) ** 2 * (mas / 215) ** 0.5


def snr_files(*, images):
    """Names and bytes. A patch shows its hole's brightness, and nothing of the settings."""
    rng, lines, files = np.random.default_rng(0), [HEADER], {}
    for hole, kvp, mas in product(range(1, HOLES + 1), (80, 120), (215, 430)):
        name = f"Iodine_{kvp}Kvp-{mas}mAs_{hole}.tif"
        snr = true_snr(hole, kvp, mas) + rng.normal(0, 0.1)
        lines.append(f"{name},Iodine,{kvp},{mas},{snr / 2:.5f},{snr:.5f}\n")
        if images:
            pixels = 1000 + 100 * (hole % 8) + rng.normal(0, 20, (9, 9))
            Image.fromarray(pixels.astype(np.uint16)).save(content := io.BytesIO(), "TIFF")
            files[f"img/{name}"] = content.getvalue()
    return files | {"table.csv": "".join(lines).encode()}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder

"""Segment a photograph by color.

    python examples/segment_photo.py [PHOTO] [--out segments.png]

Writes the photograph beside versions in which every pixel has its cluster's mean color. The default
photograph is one of scikit-learn's sample images. Requires Pillow.
"""

import argparse

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import covey


def segment_photo(photo, n_colors):
    model = covey.KMeans(n_colors).fit(photo.reshape(-1, 3))  # uint8 input needs no conversion.
    rms_error = np.sqrt(model.inertia_ / photo.size)
    print(f"{n_colors:2} colours: a channel is off by {rms_error:.1f} of 255 (root mean square)")
    palette = model.cluster_centers_.round().astype(np.uint8)
    return palette[model.labels_].reshape(photo.shape)


def main():
    parser = argparse.ArgumentParser(description="Segment a photograph by colour.")
    parser.add_argument("photo", nargs="?")
    parser.add_argument("--out", default="segments.png")
    options = parser.parse_args()

    if options.photo:
        photo = np.asarray(Image.open(options.photo).convert("RGB"))
    else:
        photo = load_sample_image("china.jpg")
    top = np.hstack((photo, segment_photo(photo, 3)))
    bottom = np.hstack((segment_photo(photo, 8), segment_photo(photo, 32)))
    Image.fromarray(np.vstack((top, bottom))).save(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()

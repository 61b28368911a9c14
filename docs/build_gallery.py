"""Run the examples of gallery.md, and write the scripts that draw its figures on the built site."""

import argparse
import re
from pathlib import Path

from plotly.offline import get_plotlyjs

GALLERY_PAGE = Path(__file__).with_name("gallery.md")
PLOTLY_CONFIG = "{responsive: true, displayModeBar: false}"
# A Python block, optionally followed by the element that displays its `figure` variable.
EXAMPLE_PATTERN = re.compile(
    r'^```python\n(.*?)^```\n(?:\n<div id="([\w-]+)">)?', re.MULTILINE | re.DOTALL
)


def build_gallery_script(markdown: str) -> str:
    """Run the Python blocks of `markdown` in order, and return JavaScript that draws them."""
    namespace = {}
    statements = []
    for code, element_id in EXAMPLE_PATTERN.findall(markdown):
        exec(code, namespace)
        if element_id:
            figure_json = namespace.pop("figure").to_json()
            arguments = f"{{...{figure_json}, config: {PLOTLY_CONFIG}}}"
            statements.append(f'Plotly.newPlot("{element_id}", {arguments});')
    return "\n".join(statements) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site_directory", type=Path)
    output_directory = parser.parse_args().site_directory / "generated"
    gallery_script = build_gallery_script(GALLERY_PAGE.read_text("utf-8"))
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / "gallery.js").write_text(gallery_script, "utf-8")
    (output_directory / "plotly.min.js").write_text(get_plotlyjs(), "utf-8")


if __name__ == "__main__":
    main()

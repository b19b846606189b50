"""`python -m stubs` rewrites the stubs. With `--check` it only reports those that are stale."""

import argparse
import sys
from pathlib import Path

from stubs.modules import stub_texts

ROOT = Path(__file__).parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stubs", description="Write clorch's .pyi files.")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    parser.add_argument("--root", type=Path, default=ROOT, help="the folder that holds clorch/ (default: the checkout)")
    arguments = parser.parse_args()

    texts = {arguments.root / path: text for path, text in stub_texts().items()}
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text("utf-8") != text]
    if arguments.check and stale:
        names = ", ".join(path.relative_to(arguments.root).as_posix() for path in stale)
        sys.exit(f"Stale stubs: {names}. Run `python -m stubs`, and commit the result.")
    for path in stale:
        path.write_text(texts[path], "utf-8")
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()

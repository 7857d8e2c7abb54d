#!/usr/bin/env python3
"""Keeps the code in the documentation equal to the programs that the tests compile.

A line `<!-- examples/file.cpp -->` or `<!-- examples/file.cpp name -->` says that the code block after it is
that file, or the part of it between two `/// [name]` lines. This rewrites those blocks; with --check it
fails if any is out of date.
"""

import pathlib
import re
import sys
import textwrap

ROOT = pathlib.Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- (examples/\S+)(?: (\w+))? -->\n```cpp\n).*?(```\n)", re.DOTALL)


def quoted(match):
    code = (ROOT / match[2]).read_text()
    if match[3]:
        code = textwrap.dedent(re.split(rf" */// \[{match[3]}\]\n", code)[1])
    return match[1] + code + match[4]


stale = []
for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
    current = BLOCK.sub(quoted, page.read_text())
    if current != page.read_text():
        stale.append(page.name)
        if "--check" not in sys.argv:
            page.write_text(current)
if stale and "--check" in sys.argv:
    sys.exit(f"Run docs/snippets.py: the code in {', '.join(stale)} is out of date.")

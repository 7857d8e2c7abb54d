#!/usr/bin/env python3
"""Adapts a Markdown page for Doxygen, which treats a few things differently from other renderers."""

import pathlib
import re
import sys

text = pathlib.Path(sys.argv[1]).read_text()
text = re.sub(r"^<!-- examples/.* -->$", "", text, flags=re.MULTILINE)
text = text.replace("```cpp\n", "```{.cpp}\n").replace("```sh\n", "```\n")
text = re.sub(r"!\[(.*?)\]\((?:\w+/)*([\w.]+)\)", r"![\1](\2)", text)
sys.stdout.write(text)

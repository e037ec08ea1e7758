"""dvc.yaml stage by stage, so that an upgrade replaces Halftone's stages and keeps the user's as they are."""

import re
import textwrap
from itertools import pairwise
from typing import Any

from halftone.core.files import json_sha256
from halftone.core.params import editable_yaml, parse_yaml, yaml_text


def stage_digests(text: str) -> dict[str, str]:
    """A digest of each stage's content and comments, but not its layout, which `dvc stage add` rewrites."""
    stages = parse_yaml(text, "dvc.yaml").get("stages") or {}
    return {
        name: json_sha256([stages[name], re.findall(r"(?<!\S)#.*\S", block)])[:16]
        for name, block in split_entries(text, "stages")[1].items()
    }


def with_stages_replaced(text: str, old_names: set[str], new_text: str) -> str:
    before, blocks, after = split_entries(text, "stages")
    new_before, new_blocks, _ = split_entries(new_text, "stages")
    users = [block for name, block in blocks.items() if name not in old_names]
    body = "\n".join(textwrap.indent(block, "  ") for block in [*new_blocks.values(), *users])
    # The first release's heading, which no longer holds.
    before = before.replace("# DVC does not follow imports: each stage lists the code that it runs.\n", "")
    if "vars" not in parse_yaml(text, "dvc.yaml"):
        before = new_before.removesuffix("stages:\n") + before
    return before + body + (after and f"\n{after}")


def with_entries_added(text: str, key: str, entries: list[Any]) -> str:
    """Appends to a top-level list: as text where that is safe, to keep the file's layout."""
    old = parse_yaml(text, "dvc.yaml").get(key)
    if old is None:
        return f"{text.rstrip()}\n\n{yaml_text({key: entries})}"
    if block := re.search(rf"(?m)^{key}:\n(?=- )(?:[- ].*\n)+", text):
        return text[: block.end()] + yaml_text(entries) + text[block.end() :]
    document = editable_yaml(text)
    document[key].extend(entries)
    return yaml_text(document)


def split_entries(text: str, key: str) -> tuple[str, dict[str, str], str]:
    """The text before a top-level block's entries, each entry with the comments above it, and the rest."""
    document, lines = editable_yaml(text), [f"{line}\n" for line in text.splitlines()]
    names = list(document.get(key) or {})
    if not names:
        return text, {}, ""

    def with_comments_above(line: int) -> int:
        while line and lines[line - 1].lstrip()[:1] in ("#", ""):
            line -= 1
        return line

    starts = [with_comments_above(document[key].lc.key(name)[0]) for name in names]
    later = [line for other in document if (line := document.lc.key(other)[0]) > starts[-1]]
    end = with_comments_above(min(later)) if later else len(lines)
    indent = re.compile(rf"(?m)^ {{1,{document[key].lc.key(names[0])[1]}}}")
    blocks = {
        name: indent.sub("", "".join(lines[start:stop])).strip("\n") + "\n"
        for name, (start, stop) in zip(names, pairwise([*starts, end]), strict=True)
    }
    return "".join(lines[: starts[0]]), blocks, "".join(lines[end:]).lstrip("\n")

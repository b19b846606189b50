"""`python -m stubs.aten` lists the installed PyTorch's operators, with their signatures and tags, for `torch.ops`."""

from __future__ import annotations

from pathlib import Path

import torch

TABLE = Path(__file__).parent.parent / "clorch/_dispatching/aten.txt"


def text() -> str:
    """The overloads of a name stand in the order in which a call tries them: those that are no alias come first."""
    rows = []
    for schema in torch._C._jit_get_all_schemas():
        qualified = schema.name + (f".{schema.overload_name}" if schema.overload_name else "")
        if schema.name.startswith("aten::") and torch._C._dispatch_has_kernel(qualified):
            name = schema.name.removeprefix("aten::")
            overload = getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
            tags = sorted(tag.name for tag in overload.tags if tag.name != "pt2_compliant_tag")  # All have that.
            order = (name, "generated" in tags, overload._can_decompose(), "Scalar" in schema.overload_name)
            rows.append((order, "\t".join([str(schema).removeprefix("aten::"), *tags])))
    return "".join(f"{line}\n" for _, line in sorted(rows))


if __name__ == "__main__":
    TABLE.write_text(text(), "utf-8")

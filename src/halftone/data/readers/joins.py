"""Splits and groups that lie in another table than the labels."""

from collections.abc import Sequence
from dataclasses import replace

from halftone.config.layout import Join, Part
from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.data.readers.columns import matching_column
from halftone.data.readers.inventory import Inventory
from halftone.data.readers.rows import Annotation, Scope, table_claims
from halftone.data.readers.samples import Findings, some_of
from halftone.data.readers.split_names import split_named


def join_tables(
    claims: list[Annotation], part: Part, inventory: Inventory, scope: Scope, findings: Findings
) -> list[Annotation]:
    """The part's claims, with what its joined tables say of the same files."""
    said: dict[str, list[Annotation]] = {}
    for join in part.join:
        found, _ = table_claims(Part(images=part.images, **join.model_dump()), inventory, scope)
        strongest = {claim.file.name: claim.strength for claim in sorted(found, key=lambda c: c.strength)}
        for claim in found:
            if claim.strength == strongest[claim.file.name]:
                said.setdefault(claim.file.name, []).append(claim)
    joined = [_with(claim, said.get(claim.file.name, [])) for claim in claims]
    unlisted = [claim.file.name for claim in joined if claim.split is None and claim.labels]
    if unlisted and (tables := [join.table for join in part.join if join.split or join.split_column]):
        findings.notes.append(
            f"{len(unlisted):,} image(s) have no split in {some_of(tables)}, and join the training images."
        )
    return joined


def _with(claim: Annotation, others: Sequence[Annotation]) -> Annotation:
    if not others:
        return claim
    with_split = [one for one in (claim, *others) if one.split]
    # A list or a folder of training images may include those that another table holds out.
    firm = [one for one in with_split if one.split != "train" or one.part.split_column] or with_split
    grouped = [one for one in (claim, *others) if one.group]
    for what, found in (("split", firm), ("group", grouped)):
        for other in (one for one in found if getattr(one, what) != getattr(found[0], what)):
            first, second = (one.where or "its folder" for one in (found[0], other))
            raise HalftoneError(
                f"{claim.file.name} has the {what} {getattr(found[0], what)!r} by {first}, and "
                f"{getattr(other, what)!r} by {second}. Mend one, or name its table in data.exclude"
            )
    return replace(claim, split=firm[0].split if firm else None, group=grouped[0].group if grouped else None)


def with_groups(parts: list[Part], column: str | None, inventory: Inventory) -> list[Part]:
    """Gives data.group_column to each part: from its own table, or else from the tables that have it."""
    if not column:
        return parts
    catalog = inventory.catalog
    own = [catalog.only(part.table, "layout: table") if part.table else None for part in parts]
    tables = list(dict.fromkeys([*filter(None, own), *catalog.tables]))
    if not tables:
        raise HalftoneError("data.group_column is set, but no CSV or other table names any of the images")
    having = {table: name for table in tables if (name := matching_column(column, table.columns))}
    if not having and not all(part.group_column for part in parts):
        names = list(dict.fromkeys(name for table in tables for name in table.columns))
        raise HalftoneError(
            f"data.group_column: in {some_of([table.name for table in tables])}, "
            f"{unknown_choice('column', column, names[:50])}"
        )
    joins = [
        Join(table=table.name, group_column=name)
        for table, name in having.items()
        if table not in own or not split_named(table.base_name)
    ]
    return [
        part
        if part.group_column or any(join.group_column for join in part.join)
        else part.changed(group_column=having[table])
        if table in having
        else part.changed(join=[*part.join, *joins])
        for part, table in zip(parts, own, strict=True)
    ]

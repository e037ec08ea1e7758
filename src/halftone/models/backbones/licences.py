"""The licence of pretrained weights, which also binds the models that are made from them."""

import re
from pathlib import Path

from halftone.config.network import PretrainedConfig
from halftone.core.errors import HalftoneError
from halftone.core.params import parse_yaml
from halftone.models.backbones.hub import Repository, source_of
from halftone.models.model_card import Backbone

_PERMISSIVE = re.compile(r"(apache|bsd|cc0)[-.\w]*|cc-by-[.\d]+|mit|isc|unlicense")
# Apple's AMLR and Meta's SEER licences allow research only, which their names do not say.
_NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|research|apple-amlr|seer-license")


def stated_licence(readme: Path | None) -> str | None:
    """From the YAML header of a repository's README.md."""
    text = readme.read_text("utf-8-sig", errors="replace") if readme else ""
    if not (header := re.match(r"(?s)\s*---[ \t]*\n(.*?)\n---", text)):
        return None
    try:
        fields = parse_yaml(header[1], str(readme))
    except HalftoneError:  # the weights are no less usable
        return "unknown"
    licence = fields.get("license_name") or fields.get("license")
    return ", ".join(map(str, licence)) if isinstance(licence, list) else licence and str(licence)


def backbone_of(network: PretrainedConfig) -> Backbone | None:
    """From a network that the plan has spelled out."""
    if not network.download:
        return None
    source = source_of(network) if network.commit else None
    repository = source.name if isinstance(source, Repository) else None
    return Backbone(name=network.model, repository=repository, commit=network.commit, licence=network.licence)


def caution(backbone: Backbone | None) -> str | None:
    """What a user must know before shipping a model that is made from it."""
    if backbone is None or not backbone.licence or _PERMISSIVE.fullmatch(backbone.licence.lower()):
        return None
    stated = f"the weights of {backbone.name} have the licence {backbone.licence}"
    if _NON_COMMERCIAL.search(backbone.licence.lower()):
        return f"{stated}, which is non-commercial. A model that is made from them holds those weights"
    return f"{stated}. Read its terms before you ship a model that is made from them"

"""`metrics/report.md`: what a reviewer needs without a DVC remote. Git keeps it, so it holds no pictures."""

from halftone.plotting import sections
from halftone.plotting.document import Block, Code, Heading, paragraph
from halftone.plotting.markdown import to_markdown
from halftone.plotting.results import Results


def markdown_report(results: Results) -> str:
    blocks: list[Block] = [Heading("Halftone report", 1), *sections.headline(results)]
    blocks += [Heading("Leaderboard"), *sections.leaderboard(results)]
    if results.precision_runs:
        blocks += [Heading("Precision"), *sections.precision_comparison(results)]
    blocks += [Heading("Training"), *sections.training(results)]
    blocks += [Heading("Mistakes"), *sections.mistakes_overview(results)]
    if results.numerics:
        blocks += [Heading("Numerics"), *sections.numerics_advice(results)]
    if results.profile:
        blocks += [Heading("Profile"), *sections.step_times(results)]
    blocks += [Heading("Data"), *sections.data_audit(results)]
    blocks += [Heading("Hardware"), *sections.hardware(results)]
    blocks.append(paragraph("The pictures are in ", Code("metrics/report.html"), ", which DVC keeps."))
    return to_markdown(blocks)

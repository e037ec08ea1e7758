from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from halftone.core.markup.blocks import printable, table
from halftone.core.markup.markdown import escape, to_markdown


@settings(max_examples=300)
@given(st.text("ab_*`[]()<>|\\&;#~$!-\n\x1b 猫", max_size=12))
@example("<b>x</b>")
@example("&amp;")
@example("a\\|b")
def test_any_text_comes_through_a_table_unchanged(text):
    text = f"({text})"
    tokens = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(to_markdown([table([{"A": text}])]))
    )
    _, cell = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", printable(text))]


def test_plain_names_stay_readable_and_nobody_is_notified():
    assert escape("fast_resnet T-shirt/top") == "fast_resnet T-shirt/top"
    assert "@octocat" not in escape("@octocat")


def test_control_characters_are_spelt_out():
    assert printable("a\n\x1b[0m\u202e猫") == "a\\n\\x1b[0m\\u202e猫"

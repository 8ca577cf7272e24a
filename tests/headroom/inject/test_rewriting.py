"""Any document can be made to say anything, in any style, and keeps its comments."""

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom.inject.documents import read_documents
from headroom.inject.rewriting import rewrite

words = st.sampled_from(
    ["a", "name", "on", "0440", "1:30", "", "x: y", "- z", "#", "é\n# b\n", "[,", "null", "5m"]
)
values = st.recursive(
    words | st.integers(0, 9) | st.booleans() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(words.filter(lambda key: key and key.isprintable()), inner, max_size=3)
    ),
    max_leaves=10,
)
styles = st.fixed_dictionaries(
    {"default_flow_style": st.sampled_from([None, False, True]), "indent": st.sampled_from([2, 4])}
)


def blended(old, new):
    """Mostly like the old, so that the edits fall deep inside it."""
    if isinstance(old, dict) and old:
        *kept, last = old
        return {key: old[key] for key in kept[1:]} | {last: blended(old[last], new), "more": new}
    return [new, *old[1:-1], blended(old[-1], new)] if isinstance(old, list) and old else new


@settings(max_examples=100)
@given(values, values, styles)
def test_the_text_says_what_is_wanted_and_the_rest_stays(old, new, style):
    before, after = "# First.\nkeep:   'as is'  # Here.\n", "\n# Last.\nend: ~\n"
    body = yaml.safe_dump({"it": old, "next": {}}, sort_keys=False, allow_unicode=True, **style)
    body = body.replace(": null\n", ":\n") if style["indent"] == 4 else body
    body = f"body: {body}" if style["default_flow_style"] else body
    [document] = read_documents((before + body + after).encode())
    wanted = document.content | (
        {"body": {"it": blended(old, new)}} if "body" in document.content else {"it": blended(old, new)}
    )

    text = rewrite(document, wanted, name="it")

    assert yaml.safe_load(text) == wanted
    assert text.startswith(before) and text.endswith(after)

from ssl_da.utils import escaping


def test_escape_latex_escapes_special_characters():
    assert escaping.escape_latex(r"[a_b&c]\x%") == r"{[}a\_b\&c{]}\textbackslash{}x\%"


def test_escape_markdown_escapes_markup_but_not_underscores_inside_words():
    assert escaping.escape_markdown("<b>|a_b _c_\n") == r"\<b\>\|a_b \_c\_ "

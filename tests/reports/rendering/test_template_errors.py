"""Error messages for template authors."""

import pytest

from core.errors import RenderError
from tests.reports.helpers import render_preview_mail, wrap_in_layout, write_body_templates


def get_render_error(project, **sources_by_suffix):
    project.add_sellers(1)
    write_body_templates(project, **sources_by_suffix)
    with pytest.raises(RenderError) as exception_info:
        render_preview_mail(project)
    return str(exception_info.value)


def test_unknown_table_column_suggests_closest_name(sqlite_project):
    message = get_render_error(sqlite_project, html=wrap_in_layout("\n\n{{ table(data.shipments, ['itme']) }}"))
    assert message == "body.html, line 3: the rows have no column 'itme'; did you mean 'item'?"


@pytest.mark.parametrize("expression", ["row.itme", "row['itme']", "row.itme + 1", "row.itme|money"])
def test_unknown_row_field_suggests_closest_name(sqlite_project, expression):
    message = get_render_error(sqlite_project, txt=f"{{% set row = data.shipments[0] %}}{{{{ {expression} }}}}")
    assert message == "body.txt, line 1: there is no field `itme`. Did you mean `item`?"


def test_error_names_innermost_template(sqlite_project):
    sqlite_project.write_file("templates/footer.txt", "Bye\n{{ 1 / 0 }}")
    message = get_render_error(sqlite_project, txt="\n\n{% include 'footer.txt' %}")
    assert message == "footer.txt, line 2: division by zero"


@pytest.mark.parametrize("name", ["table", "figures", "badge", "bar_chart", "line_chart"])
def test_wrong_component_call_names_template_function(sqlite_project, name):
    message = get_render_error(sqlite_project, txt=f"{{{{ {name}(typo=1) }}}}")
    assert message.startswith(f"body.txt, line 1: {name}() got an unexpected keyword argument 'typo'")


@pytest.mark.parametrize("name", ["money", "number", "percent", "date", "time", "datetime", "total"])
def test_wrong_filter_call_names_template_filter(sqlite_project, name):
    message = get_render_error(sqlite_project, txt=f"{{{{ data|{name}(typo=1) }}}}")
    assert message.startswith(f"body.txt, line 1: {name}() got an unexpected keyword argument 'typo'")


@pytest.mark.parametrize("arguments", ["", "'item'"])
def test_where_without_keywords_names_template_filter(sqlite_project, arguments):
    message = get_render_error(sqlite_project, txt=f"{{{{ data.shipments|where({arguments}) }}}}")
    assert message.startswith("body.txt, line 1: where() ")


@pytest.mark.parametrize(
    "source",
    [
        "<!doctype html>\n<html>\n<head>\n<style>\np {\n  color: red;\n}\n</style>\n</head>\n<body>\n<p>\nBAD</p>",
        '<style>\np { color: red }\n</style>\n<p\n  title="{{ 1 }}"\n  class="a"\n  id="BAD"\n>\n{{ 1 }}</p>',
        wrap_in_layout('<p\n class="muted"\n>{% if false %}{{ 1 // 0 }}{% endif %}</p>\n<p\n>\nBAD</p>'),
        wrap_in_layout("{% macro show() %}<p\n\n>\nBAD</p>{% endmacro %}<p\n>\n{{ show() }}</p>"),
    ],
)
def test_line_number_is_that_of_the_file_before_css_inlining(sqlite_project, source):
    expected_line_number = source.partition("BAD")[0].count("\n") + 1
    message = get_render_error(sqlite_project, html=source.replace("BAD", "{{ 1 // 0 }}"))
    assert message.startswith(f"body.html, line {expected_line_number}: ")

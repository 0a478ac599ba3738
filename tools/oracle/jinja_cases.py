#!/usr/bin/env python3
"""Remakes tests/fixtures/chat/jinja.json: what Jinja2, as transformers sets it up, makes of small templates."""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

FILE = Path(__file__).parents[2] / "tests/fixtures/chat/jinja.json"
VARIABLES = {
    "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi", "name": "Ann"}],
    "text": " Größe, ΟΔΟΣ İ ǆ ﬁn o'neil-x\u3000",
    "odd": "a'b\"c\\\n\t\x00\x7f\xa0é\u200b🦀\U000e0001",
    "schema": {"type": "array", "items": {"b": [1, 2.5, None], "A": True}, "pop": 1, "max": 2**64 - 1},
    "rows": [{"n": 2, "s": "b"}, {"n": 1, "s": "B"}, {"n": 2, "s": "a", "more": {"x": [7]}}],
}
# Each line is printed on its own. Those that Jinja2 refuses must be refused.
EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 // 2, -7 // 2, 7 % -2, -7 % 2, 7 / 2, 4 / 2, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, true + 1, +3, 1_000
7.5 // 2, -7.5 % 2, 1e3, 1.5e-7, 1e16, 123456789012345.0, 0.1 + 0.2, -0.0, 2 ** 70, schema.max + 1
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, true == 1, 'a' < 'B', [1, 2] < [1, 3], [1] < [1, 0], [1] == (1,), none == nothing
0 or '' or 'c', 1 and [] and 2, not 0, not 1 == 2, 1 if 0 else 2 if 0 else 3, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
'a' ~ 1 ~ none ~ nothing ~ [1] ~ (1 if 0), 'a' 'b', 'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,), ()
'a' in 'cat', '' in '', 1 in [1.0], 'type' in schema, 'x' not in schema, 1 in nothing, 2 in range(3)
'\n\t\x41\u00e9\U0001F980\101\q\\\'', "}} %} \"", {'a': {'b': 1}}, {1: 2, 1: 3}
[odd, "it's", 'a"b', none, true, nothing, 1.0]
text[1], text[-1], text[99], text[1:4], text[::-1], text[-3:], text[5:1:-2], text[:-99], rows[5], rows[1:][0].s
rows.2.more.x.0, rows[true].n, none.x, (1).y, rows['n'], range(10)[2:8:3] | list, [1, 2, 3][::-2]
schema['items'].A, schema.items is mapping, schema['items']['items'] is defined, schema.pop, schema['pop']
text.title is defined, text.type is defined, text['format'] is defined, rows.count is defined, rows.items is defined
nothing | length, nothing | list, nothing | default('d'), '' | default('d'), '' | d('d', true), none | default(1)
nothing is iterable, nothing is sequence, nothing is mapping, nothing is callable, nothing == other, nothing is none
text is sequence, schema is sequence, schema.keys() is sequence, rows | map('length') is sequence, 1 is iterable
true is number, true is integer, 1 is boolean, 1 is true
0 is false, 1.0 is float, 1 is sameas true, none is sameas none
3 is odd, 3 is not even, 9 is divisibleby 3, 1 is in [1], 1 is eq(1), 2 is gt 1, 2 is le 1, strftime_now is defined
text | upper, text | lower, text | title, text.title(), text.strip() | capitalize, 'ǆa'.capitalize(), [1, 'a'] | upper
text | trim, text.lstrip(), text.rstrip(), 'xxayx'.strip('xy'), 'xa' | trim('x'), none | trim, 'a'.strip('')
text.split(), text.split(','), text.split(none, 1), text.rsplit(none, 1), 'a,,b,'.split(','), ''.split(), ''.split(',')
'a<>b<>c'.rsplit('<>', 1), 'a b c'.split(' ', maxsplit=1)
'a\r\nb\n\nc\u2028'.splitlines(), 'aaa'.count('aa'), [1, 1].count(1)
'abc'.startswith('ab'), 'abc'.endswith(('x', 'bc')), 'a'.endswith('ba'), 'abc'.find('c'), 'abc'.find('x')
'abc'.removeprefix('a'), 'abc'.removesuffix('a'), ', '.join(['a', 'b'])
'ab'.replace('', '-'), 'aaa'.replace('a', 'b', 2)
121 | replace(1, 3), 'aaa' | replace('a', '', 1), 'a\n\nb\n' | indent(2), 'a\n\nb' | indent('>', true, true)
schema.get('type'), schema.get('x'), schema.get('x', 1)
schema.keys() | list, rows[0].values() | list, rows[0].items() | list
schema['items'] | dictsort, schema['items'] | dictsort(true, reverse=true), {'a': 2, 'b': 1} | dictsort(by='value')
rows | sort(attribute='n') | join('', 's')
rows | sort(true, attribute='s') | join(attribute='s'), ['b', 'A', 'a'] | sort
rows | map(attribute='s') | unique | list
rows | map(attribute='s') | unique(true) | list, rows | unique(attribute='n') | list
rows | map(attribute='more.x.0', default=0) | list, ['a'] | map('replace', 'a', 'b') | list, none | map('upper') | list
rows | selectattr('more') | list, rows | rejectattr('n', 'equalto', 2) | list
[0, 1, 2] | select | list, [1, 2] | reject('in', [1]) | list
'full' if [] | select else 'empty', rows | first, text | last
[] | first, schema | first, 'abc' | reverse, [1, 2] | reverse | list
[1, 3, 2] | max, ['b', 'A', 'a'] | min, rows | max(attribute='n'), [] | max, rows | sum('n'), -3 | abs, 1 - 2.5 | abs
' 12 ' | int, '1.9' | int, 'x' | int(7), -1.9 | int, none | int, true | int, '1e3' | float, 'x' | float, 2 | float
rows[0] | items | list, nothing | items | list, schema | count, text | length, 1.0 | string, 'ab' | list
range(3) | list, range(5, 0, -2) | list, range(0) | length, dict(a=1), dict({'a': 1}, a=2, b=3), namespace(a=1).a
schema | tojson, odd | tojson, odd | tojson(ensure_ascii=true), (1, 'é<') | tojson, {1: 2, none: 1e100} | tojson
schema | tojson(indent=2), [[], {}] | tojson(indent=0), schema | tojson(separators=(',', ':'), sort_keys=true)
'<' | safe ~ '<', ('a' + '<' | safe) ~ ''
nothing.x
nothing['x']
nothing + 1
nothing | tojson
nothing | int
'a' + 1
'a' + none
[1] + (2,)
1 < 'a'
1 / 0
-'a'
1 in 'a'
1 | length
none | list
rows | select | length
rows | map('length') | tojson
'a'.split('')
range(100001)
text[::0]
text.items()
raise_exception('No')
"""
TEMPLATES = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n  {{ 1 }}\n  {# c #}\nd {% if true %} e {% endif %} \n\n",
    "a \n {{- 1 -}} \n b \n {%- if true -%} \n c {#- -#} d\n  {%+ endif +%}\n e\u3000{{- 2 }}\r\nf\rg\r\n",
    "  {% if true %}\n\t{% if true: %}a{% endif %}  {% endif %}{{ 1 }}  {# #}{ { } # %} {",
    "a\n  {% raw %}\n{{ b }} {% if %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "{% if 0 %}a{% elif none %}b{% elif 'x' %}c{% else %}d{% endif %}{% if [] %}e{% else %}f{% endif %}",
    "{% for c in 'abc' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, "
    "loop.length, loop.previtem, loop.nextitem }}{% endfor %}",
    "{% for row in rows if row.n == 2 %}{{ loop.index }}{{ row.s }}{{ loop.last }}{% else %}none{% endfor %}",
    "{% for a in [] %}a{% else %}b{% endfor %}{% for a in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% for a in [1, 2] %}{% for b in [1, 2] if loop.first %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for n in range(9) %}{% if n is odd %}{% continue %}{% elif n > 4 %}{% break %}{% endif %}{{ n }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for n in [1, 2] if not ns.done %}{{ n }}{% set ns.done = 1 %}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}{% set p, q = 1, 2 %}{{ q }}"
    "{% for k in schema %}{{ k }}{% endfor %}",
    "{% set n = 0 %}{% for a in [1, 2] %}{{ n }}{% set n = n + a %}{{ n }}{% endfor %}{{ n }}{{ a }}",
    "{% if true %}{% set messages = messages[1:] %}{% endif %}{{ messages[0].name }}",
    "{% set a %} b{% set c = 1 %}{{ c }}{% endset %}{{ a | length }}{{ c }}{% generation %}d{% endgeneration %}",
    "{% macro m(a, b=a + 1, c='c') %}{{ a, b, c, top, row }}{% endmacro %}{% set top = 1 %}"
    "{% for row in [1] %}{{ m(1) }}{{ m(c=3, a=2) | upper }}{% endfor %}",
    "{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(60) }}"
    "{% macro m(a) %}{{ a }}{% endmacro %}{{ m() }}",
    "{% set ns = namespace() %}{% set ns.me = ns %}"
    "{% set ns.a = 1 %}{{ ns.me.me['a'] }}{{ ns.b }}{{ strftime_now('a%%') }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{% set a, b = [1] %}",
    "{% set schema.a = 1 %}",
    "{% for a in none %}{% endfor %}",
    "{% if true %}",
    "{% endif %}",
    "{% break %}",
    "{{ 1 + }}",
    "{{ (1 }}",
    "{{ 'a }}",
    "{{ “a” }}",
    "{# a",
]


def render(source: str) -> str | None:
    variables = dict(VARIABLES)
    try:
        return str(render_jinja_template([variables.pop("messages")], chat_template=source, **variables)[0][0])
    except Exception:  # Jinja passes on Python's own errors too.
        return None


def main() -> None:
    sources = [f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().splitlines()] + TEMPLATES
    texts = {source: render(source) for source in sources}
    FILE.write_text(json.dumps({"variables": VARIABLES, "texts": texts}, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

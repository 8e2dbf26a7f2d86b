import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caption_assets.errors import UsageError
from caption_assets.sources.base import Row
from caption_assets.sources.where import check_where, chosen


def picks(expression, records):
    columns = list(dict.fromkeys(name for record in records for name in record))
    rows = [Row(n, f"cats/{n}.jpg", metadata=record) for n, record in enumerate(records)]
    outcomes = list(chosen(expression, columns, rows))
    assert [index for index, _ in outcomes] == list(range(len(rows)))
    return [index for index, is_chosen in outcomes if is_chosen]


@pytest.mark.parametrize(
    ("expression", "values", "expected"),
    [
        ("x > 5.5", ["10", "5.5", "junk", None, 6, 5.6, " 7 ", [9], "1e1"], [0, 4, 5, 6, 8]),
        ("NOT x > 5.5", ["10", "5", "junk", None], [1]),
        ("x > 5.5", ["NaN", "6,25", "5,5", "6,250", "#DIV/0!"], [1]),
        ("x < 0.5", ["0,125", "0,625"], [0]),
        ("x = 5", ["5.4", "5", "5.0", 5], [1, 2, 3]),
        ("x = '007'", ["007", "7"], [0]),
        ("x != 'cat'", ["5", "cat", "dog"], [0, 2]),
        ("x <> 'n/a' AND x >= 512", [600, "600", "n/a", 5], [0, 1]),
        ("x NOT IN ('', 'n/a') AND x > 5", [6.5, "", 1], [0]),
        ("x = 1234567890123456789", ["1234567890123456789", "1234567890123456788"], [0]),
        ("x > 5", [2**70, 1], [0]),
        ("x BETWEEN 2 AND 10", ["9", "11", "1"], [0]),
        ("x NOT IN (1, 2)", ["1", "3", "a"], [1]),
        ("x * 2 > 15 OR x = 'n/a'", ["9", "7", "n/a"], [0, 2]),
        ("coalesce(x, 0) < 3", [None, "10", "2"], [0, 2]),
        ("x LIKE '20%'", ["2019", 2020, "cat"], [0, 1]),
        ("length(x) > 3", ["2019", "cat", "kitten"], [0, 2]),
        ("x IS NULL", [None, "", "a"], [0]),
        ("x", [True, "TRUE", "false", "junk", None], [0, 1]),
        ("x = true", [True, "True", "no idea"], [0, 1]),
        ("x::INT > 1", ["2", "two"], [0]),
        ("x >= DATE '2020-02-01'", ["2020-03-01T10:00:00", "2020-01-01", "soon"], [0]),
        ("x > '2020-03-01 12:00'", ["2020-03-01T10:00:00", "2020-03-01T13:00:00"], [1]),
        ("year(x) = 2020", ["2020-03-01", "2021-03-01", None], [0]),
        ("split_part(x, 'x', 1) > 99", ["100x5", "20x500"], [0]),
        ("'cat' IN x", [["cat", "dog"], ["dog"], [], ["cat", 1]], [0, 3]),
        ("len(list_filter(x, lambda t: t > 1)) = 1", [[1, 2], [3, 4], "a"], [0]),
        ("x.w > 5 OR key = 'cats/2.jpg'", [{"w": 6}, {"w": "10"}, {"h": 9}, {}, 7], [0, 1, 2]),
        ("x->>'w' = 'a'", ['{"w": "a"}', "{"], [0]),
        ("(x->>'w') > 5.5", ['{"w": "10"}', '{"w": 5.54}', '{"w": 5.5}', '{"w": "a"}'], [0, 1]),
        ("CASE WHEN x > 5 THEN true ELSE false END", ["10", "1"], [0]),
        ("key LIKE '%/1.jpg' -- the second", [0, 0], [1]),
        ("hash(key) % 1 = 0", [0, 0], [0, 1]),
    ],
)
def test_values_compare_as_a_person_expects(expression, values, expected):
    assert picks(expression, [{"x": value} for value in values]) == expected


@pytest.mark.parametrize("expression", ["w > h", "least(w, h) = 900", "w / h > 1"])
def test_two_columns_of_text_compare_as_numbers(expression):
    sizes = [("1000", "900"), ("90", "1000"), ("junk", "800")]
    assert picks(expression, [{"w": w, "h": h} for w, h in sizes]) == [0]


@pytest.mark.parametrize(
    ("expression", "x", "y"),
    [
        ("x > 5 OR y = 'a'", "junk", "a"),
        ("list_contains(x, 'a') OR y = 3", "junk", "3"),
        ("(x->>'w') > 5 OR y = 'a'", "junk", "a"),
        ("trim(x) > y * 2", "10", "3"),
        ("coalesce(x, y) > 4", 7, "3"),
        ("substr(x, 1, 4) + 1 = 2021", "2020-03-01", None),
    ],
)
def test_each_part_of_a_condition_reads_its_values_in_its_own_way(expression, x, y):
    assert picks(expression, [{"x": x, "y": y}]) == [0]


def test_names_may_hold_signs_and_differ_in_case():
    records = [{"alt+text": "a", "My Score": "3", "URL": "x", "url": "y"}, {}]
    assert picks("""("alt+text" = 'a') AND "my score" = 3 AND URL < url""", records) == [0]


def test_a_column_that_no_row_has_is_null():
    assert list(chosen("txt IS NULL", ["txt"], [Row(4, "a")])) == [(4, True)]


def test_rows_are_taken_in_batches():
    endless = (Row(n, str(n), metadata={"n": n}) for n in range(10**12))
    outcomes = chosen("n % 2 = 1", ["n"], endless)
    assert [next(outcomes) for _ in range(9000)] == [(n, n % 2 == 1) for n in range(9000)]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([0.5, "3", "10", "2.5", "a", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("aAb"), inner),
    max_leaves=4,
)


@settings(max_examples=12)
@given(
    st.sampled_from(["x > y", "x > 2 OR y = 'a'", "len(x) > 1", "x.a = y[1]", "x = y"]),
    st.lists(st.fixed_dictionaries({"x": VALUES, "y": VALUES}), min_size=2, max_size=4),
)
def test_an_outcome_does_not_depend_on_other_rows(expression, records):
    alone = [n for n, record in enumerate(records) if picks(expression, [record])]
    assert picks(expression, records) == alone


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("scor > 5", "no column 'scor'"),
        ('score = "cat"', "single quotes"),
        ("score >", "syntax error"),
        ("", "syntax error"),
        ("score + 1", "not true or false"),
        ("'score > 1'", "not true or false"),
        ("lenth(score) > 1", "lenth"),
        ("lower(score, 1, 2) = 'a'", "lower"),
        ("score > DATE 'soon'", "soon"),
        ("regexp_matches(key, '(')", "missing"),
        ("true; SELECT 1", "one condition"),
        ("true; COPY (SELECT 1) TO 'made.csv'", "one condition"),
        ("true UNION SELECT 1", "one condition"),
        ("true LIMIT 1", "one condition"),
        ("score IN (SELECT 1)", "subquery"),
        ("EXISTS (FROM read_text('mine.txt'))", "subquery"),
        ("read_text('mine.txt') = 'a'", "read_text"),
        ("row_number() OVER () < 5", "window"),
        ("score > avg(score)", "aggregate"),
        ("random() < 0.5", "same answer on every run"),
        ("score = ?", "parameter"),
        pytest.param("score" + " + 1" * 900 + " > 1", "deep", id="deep"),
        pytest.param("true OR " * 20_000 + "true", "limit", id="long"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(expression, cause, tmp_path):
    with pytest.raises(UsageError, match=cause) as raised:
        check_where(expression, ["score", "alt+text"])
    assert 'The columns: score, "alt+text", key.' in str(raised.value)
    assert not (tmp_path / "made.csv").exists()

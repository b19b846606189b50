import csv
import io
import math
import unicodedata

import pytest

import clorch
from clorch.datasets import _records, from_csv

ROWS = [
    ["área", "price", "kind"],
    ["52.5", "1250", "café"],
    ["-0.125", "1250000", "flat, small"],
    ["38", "950", "café"],
    ["1500.25", "12500", "house"],
]
FEATURES = [[52.5, 1250], [-0.125, 1250000], [38, 950], [1500.25, 12500]]


def written(rows=ROWS, number=str, **dialect):
    text = io.StringIO()
    styled = [[number(cell) if cell[-1:].isdigit() else cell for cell in row] for row in rows]
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(styled)
    return text.getvalue()


def grouped(thousands, decimal):
    return lambda cell: f"{float(cell):,}".removesuffix(".0").translate({ord(","): thousands, ord("."): decimal})


CLEAN = written()
SAVED = {
    "clean": CLEAN,
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "pipes": written(delimiter="|"),
    "spaces": written(delimiter=" ").replace(" 9", "    9"),
    "spaces around cells": CLEAN.replace(",", ", ").replace(",  ", ", ").replace("\n", " \n").replace('" ', '"'),
    "decimal commas": written(number=grouped("", ","), delimiter=";"),
    "quoted decimal commas": written(number=grouped("", ",")),
    "thousands": written(number=grouped(",", ".")),
    "German thousands": written(number=grouped(".", ","), delimiter=";"),
    "French thousands": written(number=grouped("\u202f", ","), delimiter="\t"),
    "Swiss thousands": written(number=grouped("'", "."), delimiter=";"),
    "Indian thousands": CLEAN.replace("1250000", '"12,50,000"'),
    "exponents": written(number=lambda cell: f"{float(cell):E}"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": written(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "zero-width space": CLEAN.replace("950,", "950,\u200b"),
    "CRLF": written(lineterminator="\r\n"),
    "CR": written(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "DOS end mark": CLEAN + "\x1a",
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "empty first column": written([["", *row] for row in ROWS]),
    "title": "Prices by kind\nExported, 2024\n\n" + CLEAN,
    "padded title": "Prices, by kind;;\n;;\n" + written(number=grouped("", ","), delimiter=";"),
    "sep line": "sep=:\r\n" + written(delimiter=":"),
    "NumPy header": "# " + CLEAN,
    "pandas index": written([[name, *row] for name, row in zip(["", "7", "2", "0", "5"], ROWS, strict=True)]),
}


@pytest.fixture
def read(tmp_path):
    def read(content, target=-1, **options):
        (tmp_path / "data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return from_csv(tmp_path / "data.csv", target, **options)

    return read


def assert_is_the_clean_table(samples, names=("área", "price")):
    assert samples.features.tolist() == FEATURES and samples.feature_names == list(names)
    assert samples.targets.tolist() == [0, 1, 0, 2] and samples.class_names == ["café", "flat, small", "house"]


@pytest.mark.parametrize("target", ["kind", "Kind ", -1])
@pytest.mark.parametrize("form", SAVED)
def test_loads_like_the_clean_file(form, target, read):
    assert_is_the_clean_table(read(SAVED[form], target))


def test_windows_1252_is_assumed_aloud(read):
    with pytest.warns(UserWarning, match="Windows-1252") as caught:
        assert_is_the_clean_table(read(CLEAN.encode("cp1252")))
    assert caught[0].filename == __file__


UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
# Statistical detectors misread or refuse several of these in a file this small.
WESTERN = ["é", "ÿ", "Größe", "ÀÉÎ", "€", "£5 ±½", "“q”—…™", "µm²", "§¿?!*"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("mark", "encoding"), [("", "utf-8"), *(("\ufeff", name) for name in UNICODE)])
def test_a_tiny_unicode_file_is_read_exactly(mark, encoding, read):
    for label in [*WESTERN, "a", "Source: us", "№", "℃", "Лоне", "涸残", "🔧"]:
        samples = read(f"{mark}x,y\n1.5,{label}".encode(encoding), task="classification")
        assert (samples.feature_names, samples.features.tolist(), samples.class_names) == (["x"], [[1.5]], [label])


@pytest.mark.parametrize("label", WESTERN)
def test_a_tiny_windows_1252_file_is_read_exactly(label, read):
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert read(f"x,y\n1.5,{label}".encode("cp1252"), task="classification").class_names == [label]


def test_the_last_byte_can_decide_the_encoding(read):
    content = "x,y\n" + "1.2345678,tea\n" * 20_000 + "2,café"
    assert read(content).class_names == ["café", "tea"]
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert read(content.encode("cp1252")).class_names == ["café", "tea"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("label", "encoding"), [("Łódź", "cp1250"), ("Лоне", "koi8-r"), ("表", "shift_jis"), ("Ã©", "cp1252")]
)
def test_a_given_encoding_is_honoured(label, encoding, read):
    assert read(f"x,y\n1,{label}".encode(encoding), encoding=encoding).class_names == [label]


@pytest.mark.filterwarnings("ignore:The file is not UTF-8")
@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"x,y\n1,a\n2,\xe9", "utf-8", "line 3 is not utf-8"),
        (b"x,y\r\n1,a\r2,\xe9", "utf-8", "line 3 is not utf-8"),
        (b"\xef\xbb\xbfx,y\n\xe9,1", "utf-8-sig", "line 2 is not utf-8-sig"),
        ("x,y\n1,é".encode(), "ascii", "line 2 is not ascii"),
        (b"x,y\n1,a\n2,\x81", None, "line 3 is not cp1252"),
        ("x,y\n1,ab".encode("utf-16")[:-1], None, "line 2 is not utf-16"),
        ("x,y\n1,ab".encode("utf-32")[:-1], None, "line 2 is not utf-32"),
        (b"x,y\n1,a", "utf-9", "'utf-9' is not the name of a text encoding"),
        (b"x,y\n1,a", "hex", "'hex' is not the name of a text encoding"),
        (b"x,y\n1,a", "", "'' is not the name of a text encoding"),
        (b"\x89PNG\r\n\x1a\n\0\0\x81", None, "zero bytes"),
        (b"x,y\n" + b"1,a\n" * 100 + b"2,b\0", None, "zero bytes"),
        (b"\x1f\x8b\x08\0", None, "compressed"),
    ],
)
def test_what_is_not_text_in_its_encoding_is_refused(content, encoding, message, read):
    with pytest.raises(ValueError, match=f"data.csv: .*{message}"):
        read(content, encoding=encoding)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("content", [b"", *("\ufeff".encode(name) for name in UNICODE)])
def test_a_file_with_no_text_is_only_called_empty(content, read, caplog):
    with pytest.raises(ValueError, match="it is empty"):
        read(content)
    assert not caplog.records


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";", "number": grouped("", ",")}])
def test_a_file_with_no_header_keeps_its_first_row(dialect, read):
    assert_is_the_clean_table(read(written(ROWS[1:], **dialect), 2), ["column 0", "column 1"])


@pytest.mark.parametrize(
    ("content", "message", "options", "features"),
    [
        ('x,y\n"1,234",a\n"5,678",b', "line 2, column 'x': '1,234' could have", {"decimal": "."}, [1234, 5678]),
        ("x;y\n1.234;a\n5.500;b", "line 2.*Pass decimal=", {"decimal": ","}, [1234, 5500]),
        ("x,y\n950,a\n12.500,b", "line 3.*Pass decimal=", {"decimal": "."}, [950, 12.5]),
        ("x,y\n1,a\n,b", "line 3, column 'x': '' counts as a missing", {"missing": "drop"}, [1]),
        ("x,y\n1,a\n2,NA", "line 3, column 'y': 'NA' counts as", {"na_values": ()}, [1, 2]),
        ("x,y\n1,a\n-,b", "'-' is not a number", {"na_values": "-", "missing": "drop"}, [1]),
        ("x,y\nkg,unit\n1,a\n2,b", "line 2, column 'x': 'kg'", {"skip_lines": [2]}, [1, 2]),
        ("x,y\n1,a\n2,b\n3,Total", "line 4 looks like a row of totals", {"skip_lines": [4]}, [1, 2]),
        ("x,y\n1,good\n2,average", "line 3 looks like a row of totals", {"task": "classification"}, [1, 2]),
        ("x,y\n1,a\n2,b\nSource: us", "line 4 has 1 of the table's 2 cells", {"skip_lines": [4]}, [1, 2]),
        ("Title\n1,a\n2,b", "line 1 has fewer cells", {"skip_lines": [1]}, [1, 2]),
        ("2020,y\n1,5\n2,6", "line 1 could be a header", {"header": True}, [1, 2]),
        ("2020,y\n1,a\n2,a", "line 1 could be a header", {"header": True}, [1, 2]),
        ("0,1,2\n7,5,5\n8,5,6", "line 1 could be a header", {"header": True, "drop": [1]}, [7, 8]),
        ("x,note,y\n1,ok,a\n2,ok,b", "column 'note': 'ok' is not a number", {"features": ["x"]}, [1, 2]),
        ("x,y\n1,5\n2,5o", "line 3.*though other targets are", {"task": "classification"}, [1, 2]),
        ("x,y\n1,$5\n2,$6", "line 2.*looks like a quantity", {"task": "classification"}, [1, 2]),
        ("x,y\n1,cat\n2,Cat", "line 3.*only in case", {"task": "classification"}, [1, 2]),
        ("x,y\n1,a".encode("utf-16-le"), "UTF-16", {"encoding": "utf-16-le"}, [1]),
        ("x:y\n1:a\n2:b", "header or a sample|delimiter=", {"delimiter": ":"}, [1, 2]),
        ("1,5,\n2,6,", "counts across an empty column", {"target": 1}, [1, 2]),
    ],
)
def test_what_is_unclear_is_refused_until_an_argument_settles_it(content, message, options, features, read):
    with pytest.raises(ValueError, match=f"data.csv: .*({message})"):
        read(content)
    assert read(content, **options).features.flatten().tolist() == features


@pytest.mark.parametrize(
    "cell",
    [
        "inf",
        "1e999",
        "1e39",
        "#DIV/0!",
        "12%",
        "$5",
        "(5)",
        "5-",
        "1_0",
        "1.2.3",
        "12,34.5",
        "1 2",
        "2024-01-31",
        "\uff15",
    ],
)
def test_a_cell_that_is_no_plain_number_is_named(cell, read):
    with pytest.raises(ValueError, match="line 5, column 'x'") as refusal:
        read(f'x,y\n1.5,"two\nlines"\n\n"{cell}",b\n')
    assert repr(cell) in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        ("", 0, "it is empty"),
        ("x,y\n", 0, "no rows below the header"),
        (b"PK\3\4", 0, "workbook"),
        (b"\xef\xbb\xbfx,y\n1,\xe9", 0, "line 2 is not utf-8"),
        ('x,y\n1,a\n2,"b\n3,c', "y", "line 3 has an unmatched quote"),
        ("x,y\n1,5,a\n2,5,b", "y", "line 2 has 3 cells.*needs quotes"),
        ("x,y\n1,5,a\n2,5,b", -1, "line 1 has fewer cells.*lack quotes"),
        ("x;y\n1.5;a\n2,5;b", "y", "line 3.*decimal mark '.'"),
        ("x,y\n1,a", "z", r"no column 'z'. The columns are \['x', 'y'\]"),
        ("x,y\n1,a", 2, "no column 2"),
        ("x,y,y\n1,2,3", "y", "all called 'y'"),
        ("x,,y,z\n1,,2,3", 2, "counts across an empty column"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(content, target, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, target)


@pytest.mark.parametrize(
    ("column", "task", "targets", "classes"),
    [
        ("1 0 1", None, [1, 0, 1], ["0", "1"]),
        ("3 10 3", None, [[3], [10], [3]], None),
        ("1 0 1", "regression", [[1], [0], [1]], None),
        ("10 9 9.0", "classification", [1, 0, 0], ["9", "10"]),
        ("v1.0 v2.0 v1.0", None, [0, 1, 0], ["v1.0", "v2.0"]),
    ],
)
def test_targets_are_classes_or_numbers(column, task, targets, classes, read):
    samples = read("x,y\n" + "".join(f"1,{cell}\n" for cell in column.split()), "y", task=task)
    assert (samples.targets.tolist(), samples.class_names) == (targets, classes)


def test_columns_are_chosen_ordered_and_spread(read):
    samples = read(
        "id,city,ok,x,y\nA,Oslo,TRUE,?,1\nB,Bern,false,2,5",
        features=["x", "city", 2],
        categorical="city",
        missing="nan",
    )
    assert samples.feature_names == ["x", "city=Bern", "city=Oslo", "ok"]
    assert samples.features.nan_to_num(-1).tolist() == [[-1, 0, 1, 1], [2, 1, 0, 0]]
    assert math.isnan(samples.features[0, 0])


def test_lost_digits_are_reported_and_float64_keeps_them(read):
    with pytest.warns(UserWarning, match="Line 2, column 't'.*1700000001") as caught:
        read("t,y\n1700000001,a")
    assert caught[0].filename == __file__
    clorch.set_default_dtype(clorch.float64)
    try:
        assert read("t,y\n1700000001,a").features.item() == 1700000001
    finally:
        clorch.set_default_dtype(clorch.float32)


@pytest.mark.parametrize("options", [{"header": 0}, {"missing": "mean"}, {"delimiter": "::"}, {"features": [-1]}])
def test_bad_arguments_are_refused(options, read):
    with pytest.raises(ValueError, match=r"must be|is the target"):
        read(CLEAN, **options)


def test_limits(read, monkeypatch):
    with pytest.raises(ValueError, match="limit of 100,000 columns"):
        read("1," * 100_001)
    with pytest.raises(ValueError, match="10,001 categories"):
        read("id,y\n" + "".join(f"n{index},1\n" for index in range(10_001)), categorical=["id"])
    monkeypatch.setattr(_records, "MOST_CELLS", 10)
    with pytest.raises(ValueError, match="limit of 10 cells"):
        read(CLEAN)
    monkeypatch.setattr(_records, "LARGEST_FILE_BYTES", 10)
    with pytest.raises(ValueError, match="limit of 10 bytes"):
        read(CLEAN)

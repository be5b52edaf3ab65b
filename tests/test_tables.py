import pytest

from ssdl_ppl.tables.design import training_data
from ssdl_ppl.tables.reading import read_table

CLEAN = "größe,dose,y\n" + "".join(f"{i}.5,{-i},{i}.25\n" for i in range(1, 9))


def read(tmp_path, content, target="y", **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return training_data(read_table(path), target, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("dose,y", '"dose", Y '),
        CLEAN + "9,9,NA\n",
        "My study\n\n" + CLEAN,
        "My study,,\n" + CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    data = read(tmp_path, content)
    assert data.X.to_dict("list") == {
        "größe": [i + 0.5 for i in range(1, 9)],
        "dose": [-i for i in range(1, 9)],
    }
    assert data.y.tolist() == [i + 0.25 for i in range(1, 9)]


def test_columns_by_number_without_a_header(tmp_path):
    data = read(tmp_path, CLEAN.partition("\n")[2], target="3", drop=["1"])
    assert (list(data.X), len(data.y)) == (["2"], 8)
    assert "named 1, 2" in data.notes[0]


def test_use_and_group(tmp_path):
    data = read(tmp_path, "a,b,site,y\n1,2,x,3\n4,5,z,6\n", use=["b"], group="site")
    assert (list(data.X), data.groups.tolist()) == (["b"], ["x", "z"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,y\n", "a header but no rows"),
        ("a,b\n1,2\n", "no column 'y'; its columns are a, b"),
        ("a,a,y\n1,2,3\n", "two columns named 'a'"),
        ("y\n1\n2\n", "no input column"),
        (CLEAN.replace("3.5", "3.5 cm"), "'größe' has '3.5 cm' on line 4"),
        (CLEAN.replace("3.5", "inf"), "'inf' on line 4"),
        (CLEAN.replace("3.5", ""), r"'größe' lacks 1 value\(s\), the first on line 4"),
        (CLEAN.replace("3.5", "3,5"), "Line 4 .* has 4 cells"),
        ("a;y\n1,500;1\n2,250;2\n", "'1,500' on line 2"),
        ("a;y\n1,5;1\n2.250;2\n", "'2.250' on line 3"),
        (bytes(range(256)) * 9, "not a text file"),
    ],
)
def test_what_cannot_be_read_safely_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)

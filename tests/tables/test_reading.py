import numpy as np
import pandas as pd
import pytest

from ssdl_ppl._runtime import limits
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.reading import read_table
from ssdl_ppl.tables.training import training_data

ROWS = range(1, 9)
CLEAN = "größe,dose,y\n" + "".join(f"{i}.5,{-i},{i}.25\n" for i in ROWS)
FRAME = pd.DataFrame(
    {"größe": [i + 0.5 for i in ROWS], "dose": [-i for i in ROWS], "y": [i + 0.25 for i in ROWS]}
)


@pytest.fixture
def read(tmp_path):
    def read(content, target="y", name="table.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        own = {key: options.pop(key) for key in vars(Conventions()) if key in options}
        return training_data(read_table(path, Conventions(**own)), target, **options)

    return read


def column(*cells):
    return "x;y\n" + "".join(f"{cell};{i}\n" for i, cell in enumerate(cells))


def assert_is_clean(data):
    assert data.X.to_dict("list") == FRAME.drop(columns="y").to_dict("list")
    assert data.y.tolist() == FRAME["y"].tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("dose,y", '"dose", Y '),
        CLEAN.replace("y\n", "y\n(cm),(mg),(kg)\n"),
        CLEAN.replace("y\n", "y\n,,$\n"),
        CLEAN.replace("5.5,", "größe,dose,y\n5.5,"),
        CLEAN + "9,9,NA\n",
        CLEAN + "Total,-36,38\n\nSource: our own\n",
        "My study\n\n" + CLEAN,
        "My study,,\n" + CLEAN,
        "My study, by us, in May\n" + CLEAN,
        "Exported,2024,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
    ],
)
def test_files_as_people_save_them(read, content):
    assert_is_clean(read(content))


@pytest.mark.parametrize(
    ("label", "encoding", "given"),
    [
        ("≥65", "utf-8", None),
        ("≥65", "utf-32", None),
        *((label, "cp1252", None) for label in ("Å", "€", "M×2")),
        ("Пётр", "cp1251", "cp1251"),
        ("≥65", "utf-16-le", "utf-16-le"),
        ("≥65", "utf-8-sig", "utf-8"),
    ],
)
def test_encodings(read, label, encoding, given):
    data = read(f"x,y\n1,{label}\n2,young\n3,{label}\n4,young\n".encode(encoding), encoding=given)
    assert (list(data.X), data.y.tolist()) == (["x"], [label, "young"] * 2)


@pytest.mark.parametrize("given", ["ascii", "klingon", "hex"])
def test_an_encoding_that_does_not_fit_is_named(read, given):
    with pytest.raises(ValueError, match="with this --encoding"):
        read(CLEAN, encoding=given)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["caf\u00e9", "cafe\u0301", "tea", "tea"], ["caf\u00e9", "tea"]),
        (["New\u00a0York", "New York", "Rome"], ["New York", "Rome"]),
        (["4+", "4", "4-"] * 2, ["4", "4+", "4-"]),
        (["36 months", "60 months"] * 2, ["36 months", "60 months"]),
        (["01", "1", "001", "1"], ["001", "01", "1"]),
        (["02134", "10001", "02134", "10001"], ["02134", "10001"]),
    ],
)
def test_levels(read, cells, levels):
    assert read(column(*cells)).X["x"].cat.categories.tolist() == levels


@pytest.mark.parametrize(
    ("cells", "years"),
    [
        (["03/14/65", "03/14/82", "03/14/99", "03/14/04"], [1965, 1982, 1999, 2004]),
        (["14-Mar-31", "14-Mar-48", "14-Mar-60"], [1931, 1948, 1960]),
        (["03/14/24", "03/14/29", "03/14/35"], [2024, 2029, 2035]),
        (["03/14/1921", "03/14/25", "03/14/1930"], [1921, 1925, 1930]),
        (["12/31/9999", "9999-12-31", "03/14/65", "1970-01-01"], [9999, 9999, 1965, 1970]),
    ],
)
def test_a_short_year_lies_near_the_others(read, cells, years):
    assert read(column(*cells)).X["x"].dt.year.tolist() == years


def test_spaces_beside_another_separator_are_refused_until_they_are_named(read):
    commas = CLEAN.replace(",", " ").replace(".", ",")
    lines = '21.5   4   98.0   ?\t"red hatch"\n14.0   8   351.0  153.\t"long wagon"\n'
    lines += '9.5   6   7.0   81.\t"van"\n'
    long = "".join(f'{i}.5   4   98.0\t"van"\n' for i in range(200))
    for arguments, message in (([commas], "no column 'y'"), ([long, "1"], "200 classes")):
        with pytest.raises(ValueError, match=message):
            read(*arguments)
    assert read(commas, separator="space").X.equals(read(CLEAN).X)
    X = read(lines, "1", use=["5"], separator="space").X
    np.testing.assert_array_equal(X[["2", "3", "4"]][:2], [[4, 98, np.nan], [8, 351, 153]])
    assert X["5"].tolist()[:2] == ["red hatch", "long wagon"]
    assert read("x\ty\n1 200\t3\n2 400\t5\n3 100\t6\n").X["x"].tolist() == [1200, 2400, 3100]


@pytest.mark.parametrize(
    ("last", "n_rows"), [("Total,4,7", 4), ("Total,6,15", 3), ("Mean,2,5", 3), ("Total,,15", 3)]
)
def test_a_last_row_named_total_is_one_only_if_it_adds_up(read, last, n_rows):
    data = read(f"firm,x,y\nShell,1,4\nBP,2,5\nEni,3,6\n{last}\n")
    assert len(data.y) == n_rows
    assert "line 5" in data.notes[0]


def test_a_workbook_with_a_title_and_other_sheets(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx", "openpyxl") as book:
        pd.Series(["About this file"]).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "My study"
    assert_is_clean(read(None, name="book.xlsx"))
    with pd.ExcelWriter(tmp_path / "book.xlsx", "openpyxl", mode="a") as book:
        (2 * FRAME).to_excel(book, sheet_name="More", index=False)
    with pytest.raises(ValueError, match=r"\['Data', 'More'\]; choose one with --sheet"):
        read(None, name="book.xlsx")
    for sheet in ("data", "2"):
        assert_is_clean(read(None, name="book.xlsx", sheet=sheet))


def test_a_far_off_cell_in_a_workbook_is_no_table_of_billions(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx", "openpyxl") as book:
        FRAME.to_excel(book, index=False)
        book.sheets["Sheet1"]["AMJ1048576"] = "oops"
    assert_is_clean(read(None, name="book.xlsx"))


def test_a_thousand_empty_columns_after_the_table(read):
    assert_is_clean(read(CLEAN.replace("\n", "," * 1021 + "\n")))


def test_a_workbook_is_limited_by_its_unpacked_size(read, tmp_path, monkeypatch):
    FRAME.to_excel(path := tmp_path / "book.xlsx", index=False)
    monkeypatch.setitem(limits.LIMITS, "bytes", path.stat().st_size)
    with pytest.raises(ValueError, match=r"Unpacked, .* the limit is"):
        read(None, name="book.xlsx")


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#NAME?", "#SPILL!"])
def test_a_formula_s_error_is_a_gap_in_a_workbook_and_its_csv(read, tmp_path, error):
    table = FRAME.assign(dose=[error, *FRAME["dose"][1:]], kind=[error, *"ababab", "a"])
    table.to_excel(tmp_path / "book.xlsx", index=False)
    X = read(None, name="book.xlsx").X
    assert X["dose"].isna().tolist() == X["kind"].isna().tolist() == [True] + 7 * [False]
    assert X.equals(read(table.to_csv(index=False)).X)


def test_every_format_gives_the_same_types(read, tmp_path):
    table = FRAME.assign(
        when=pd.date_range("2020-01-01", periods=8), flag=[True, False] * 4, kind=[*"aabbaab", None]
    )
    table.to_parquet(tmp_path / "table.parquet")
    table.to_excel(tmp_path / "table.xlsx", index=False)
    expected = read(table.to_csv(index=False)).X.to_csv(index=False)
    assert expected.splitlines()[-1] == "8.5,-8.0,2020-01-08,0.0,"
    for name in ("table.parquet", "table.xlsx"):
        assert read(None, name=name).X.to_csv(index=False) == expected


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (CLEAN.partition("\n")[2], ["1", "2", "3"]),
        ("1.5,2,a\n2.5,3,a\n3.5,5,b\n4.5,1,a\n2.5,2,b\n", ["1", "2", "3"]),
        ("2019,2020,land\n2.5,3,a\n3.5,5,b\n4.5,1,a\n2.5,2,b\n", ["2019", "2020", "land"]),
        ("0,1,2\n2.5,3,1\n3.5,5,2\n4.5,1,4\n", ["0", "1", "2"]),
        ("p,q,r\na,x,u\nb,x,v\na,z,v\nb,z,u\n", ["p", "q", "r"]),
        ('"p" "q"\n"1" 2.5 3\n"2" 1.5 4\n"3" 0.5 9\n', ["1", "p", "q"]),
    ],
)
def test_whether_there_is_a_header(read, content, names):
    assert list(read(content, names[-1]).roles) == names


def test_the_layout_can_be_given(read):
    assert_is_clean(read(CLEAN.replace(",", ":"), separator=":"))
    assert list(read("5,7\n1,2\n3,5\n4,9\n", "7", header_row=1).X) == ["5"]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234.5", "12", "-3"], {}, [1234.5, 12, -3]),
        (["1.234,5", "2.000", "0,5"], {}, [1234.5, 2000, 0.5]),
        (["1 234,5", "1'000", ",5"], {}, [1234.5, 1000, 0.5]),
        (["$1,200.50", "($3)", "-$4"], {}, [1200.5, -3, -4]),
        (["5%", "1,5 %", "0%"], {}, [5, 1.5, 0]),
        (["1,500", "2,250", "3"], {"decimal": "."}, [1500, 2250, 3]),
        (["1,500", "2,250", "3"], {"decimal": ","}, [1.5, 2.25, 3]),
        (["950", "1.250", "2.005"], {"decimal": ","}, [950, 1250, 2005]),
        (["950", "1.250", "2.005"], {"decimal": "."}, [950, 1.25, 2.005]),
        (["0.950", "1.250", "2.005"], {}, [0.95, 1.25, 2.005]),
        (["1.5 kg", "2kg", "-3 kg"], {}, [1.5, 2, -3]),
        (["1,200.5e2", "3.5e2", "4e2"], {}, [120050, 350, 400]),
        (["21.5°C", "-2°C", "4°C"], {}, [21.5, -2, 4]),
        (["1.500", "1e3", "1000000001.25"], {}, [1.5, 1000, 1000000001.25]),
        (["\u22124.64", "1e\u22123", "2"], {}, [-4.64, 0.001, 2]),
        (["4.5-", "1,200.25-", "2"], {}, [-4.5, -1200.25, 2]),
        (["\uff0d\uff11\uff12\uff0e\uff15", "\uff13", "2"], {}, [-12.5, 3, 2]),
        (["01", "02", "12", "01", "02", "12"], {}, [1, 2, 12] * 2),
        (["6:00", "12:00 AM", "6:00 pm", "36:00"], {}, [0.25, 0, 0.75, 1.5]),
        (["TRUE", "false", "#N/A"], {}, [1, 0, np.nan]),
        (["1", "2", "?", "N/A", "null", "-", ""], {}, [1, 2, *[np.nan] * 5]),
        (["1", "2", "-99.0", "tbd"], {"missing": ("-99", "TBD")}, [1, 2, np.nan, np.nan]),
    ],
)
def test_numbers(read, cells, options, expected):
    np.testing.assert_array_equal(read(column(*cells), **options).X["x"], expected)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["2024-02-01", "2024-03-04T00:00:00Z", "2024/05/06"], {}),
        (["01.02.2024", "04.03.2024", "06.05.24"], {}),
        (["1/2/2024", "4/3/2024", "2024-05-06"], {"dates": "day-first"}),
        (["2/1/2024", "3/4/2024", "5/6/2024 0:00"], {"dates": "month-first"}),
        (["1 Feb 2024", "March 4, 2024", "06-May-24"], {}),
        (["1/2/2024", "4/3/2024", "6/5/2024", "13/1/2024"], {}),
    ],
)
def test_dates(read, cells, options):
    dates = read(column(*cells), **options).X["x"]
    assert dates.astype(str).tolist()[:3] == ["2024-02-01", "2024-03-04", "2024-05-06"]


@pytest.mark.parametrize(
    "time",
    [
        *("08:00Z", "08:00 GMT", "10:00+02:00", "10:00:00.0 +0200", "10:00 UTC+02:00"),
        *("10:00 GMT+2", "13:30 GMT+0530 (India Standard Time)", "05:00 UTC-3", "3:00 AM EST"),
        *("5:00 pm JST", "00:00 PST", "09:00 Europe/Berlin", "03:00 America/New_York"),
    ],
)
def test_a_time_zone_is_honoured(read, time):
    dates = read(column(f"2024-01-05 {time}", f"2024-01-06 {time}")).X["x"]
    assert pd.to_datetime(dates, utc=True).iloc[0] == pd.Timestamp("2024-01-05 08:00Z")


def test_three_decimals_after_commas_are_decimals(read):
    assert read("x,y\n1.251,1\n2,2\n3.005,4\n").X["x"].tolist() == [1.251, 2, 3.005]


def test_a_missing_code_is_no_class(read):
    data = read("x,y\n1,0\n2,1\n3,None\n4,1.0\n")
    assert (data.task, data.y.tolist()) == ("classification", [0, 1, 1])


SURVEY = pd.DataFrame(
    {
        "PatientID": range(100, 130),
        "Sample Number": [*range(15)] * 2,
        "year": range(1990, 2020),
        "name": [f"n{i}" for i in range(30)],
        "region": "north",
        "empty": np.nan,
        "grade": [1, 2, 3] * 10,
        "age": [*range(20, 48), -999, 25],
        "y": np.sin(range(30)),
    }
).to_csv()


def test_what_is_left_out_and_what_only_gets_a_note(read):
    data = read(SURVEY)
    assert list(data.X) == ["Sample Number", "year", "grade", "age"]
    notes = "\n".join(data.notes)
    assert all(f"Left out {name!r}" in notes for name in ("1", "PatientID", "name", "region"))
    assert "'Sample Number' is used as a number, but may be an id" in notes
    assert "--missing=-999" in notes


def test_dates_that_lost_their_format_are_not_taken_for_numbers_unasked(read):
    content = "OrderDate,rent,y\n45001,45001,1\n45007,45002,2\n45003,45009,4\n"
    with pytest.raises(ValueError, match=r"count of days.*--use 'OrderDate'"):
        read(content)
    assert read(content, use=["OrderDate"]).X["OrderDate"].tolist() == [45001, 45007, 45003]
    assert "count of days" in read(column(*range(45001, 45040, 7))).notes[0]


def test_each_decision_can_be_overridden(read):
    data = read(SURVEY, use=["name"], drop=["4"], categorical=["grade"], groups=["sample number"])
    assert data.X.dtypes.astype(str).to_dict() == {
        "name": "category",
        "grade": "category",
        "age": "float64",
    }
    assert len(data.groups.drop_duplicates()) == 15
    assert list(read(SURVEY, only=["patientid", "age"]).X) == ["PatientID", "age"]
    assert read(column(1, 2, 2, "3+"), categorical=["x"]).X["x"].tolist() == ["1", "2", "2", "3+"]


def test_only_a_large_table_shows_progress(read, monkeypatch, capsys):
    assert_is_clean(read(CLEAN))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("ssdl_ppl.tables.cells._SLOW_CELLS", 10)
    assert_is_clean(read(CLEAN))
    assert {"Reading: 100%", "Checking columns: 100%"} < set(capsys.readouterr().err.splitlines())


def test_a_short_table_of_many_columns_shows_progress(read, capsys):
    read(pd.DataFrame(np.eye(3, 520)).add_prefix("x").to_csv(index=False), "x0")
    assert "Checking columns: 100%" in capsys.readouterr().err


def test_a_label_that_looks_like_a_gap(read):
    assert read("x,y\n1,+\n2,-\n3,+\n4,\n5,-\n").y.tolist() == list("+-+-")
    regions = "x,y\n1,EU\nNA,NA\n3,EU\n4,NA\n5,AS\n"
    assert "If 'NA' is a class, give --not-missing=NA." in " ".join(read(regions).notes)
    data = read(regions, not_missing=("NA",))
    assert data.y.tolist() == ["EU", "NA", "EU", "NA", "AS"]
    assert data.X["x"].isna().tolist() == [False, True, False, False, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,y\n", "a header but no rows"),
        ("a,b\n1,2\n", "no column 'y'; its columns are a, b"),
        ("a,a,y\n1,2,3\n", "two columns named 'a'"),
        ("y\n1\n2\n", "no input column"),
        (CLEAN.replace("3.5", "3.5 cm"), "'größe' has '3.5 cm' on line 4.*--missing"),
        (CLEAN.replace("1.5", "oops"), "'größe' has 'oops' on line 2"),
        ("x,y\noops,a\n1,b\n2,a\n3,b\n4,a\n", "'x' has 'oops' on line 2"),
        (CLEAN.replace("3.5", "inf"), "'inf' on line 4"),
        (CLEAN.replace("3.5", "1e999"), "'1e999' on line 4"),
        (CLEAN.replace("3.5", "3,5"), "Line 4 .* has 4 cells"),
        (CLEAN.replace("3.5", '"3.5'), "line 4 .* a quote is never closed"),
        (column("1,500", "2,250", "3"), "'1,500' on line 2.*--decimal"),
        (column("1,5", "2.250", "3"), "'2.250' on line 3.*--decimal"),
        (column("950", "1.251", "3"), "'1.251' on line 3.*--decimal"),
        (column("$1.251", "$2.005"), "'.1.251' on line 2.*--decimal"),
        ("x\tz\ty\n-950\t0.5\t1\n1.250\t1.5\t2\n", "'1.250' on line 3.*--decimal"),
        (
            column(*(f"{i} kg" for i in range(12)), "300 g"),
            "'300 g' on line 14, which is not a number of kg",
        ),
        (column("2024-01-05 10:00 IST", "2024-01-06 10:00 IST"), "line 2.*several meanings"),
        (column("2024-01-05 10:00Z", "2024-01-06 10:00 CET", "2024-01-07"), "line 4.*needs a time"),
        (column("1,5", "2.25", "3,5"), "'2.25' on line 3"),
        (column("59:30", "1:02:03", "1:00:09"), "'59:30' on line 2, which may be hours or minutes"),
        (column("5%", "0.07", "9%"), "lack the % sign"),
        (column("1/2/2024", "3/4/2024", "5/6/2024"), "'1/2/2024' on line 2.*--dates"),
        (column("13/2/2024", "2/13/2024", "1/1/2024"), "'2/13/2024' on line 3"),
        (column("2024-02-30", "2024-02-01", "2024-02-02"), "'2024-02-30' on line 2"),
        (column("2024-02-03", "soon", "2024-02-02"), "'soon' on line 3"),
        (bytes(range(256)) * 9, "not a text file"),
    ],
)
def test_what_cannot_be_read_safely_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.xls"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(ValueError, match=name):
        read(CLEAN, name=name)


@pytest.mark.parametrize(
    ("unit", "most"), [("bytes", 9), ("rows", 7), ("columns", 2), ("cells", 9)]
)
def test_a_table_past_a_limit_is_refused(read, monkeypatch, unit, most):
    monkeypatch.setitem(limits.LIMITS, unit, most)
    with pytest.raises(ValueError, match=f"the limit is {most} {unit}"):
        read(CLEAN)

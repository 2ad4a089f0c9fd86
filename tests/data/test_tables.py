import datetime
import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given as for_all
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from pyarrow import parquet

from flower_dasa.errors import InputError
from flower_dasa.tasks.data import Schema
from flower_dasa.tasks.data.tables.markers import swamping
from flower_dasa.tasks.given import Given
from tests.data.fleet import everything, held_out, latecomer, one, settings, several

CLEAN = "temp,site,label\n21.5,north,cat\n-3.25,Süd,dog\n19,north,dog\n0.5,Süd,cat\n"
LINES = CLEAN.splitlines()
EXPECTED = [[-3.25, 0, 1, 1], [0.5, 0, 1, 0], [19, 1, 0, 1], [21.5, 1, 0, 0]]


def read(folder, text, **keys):
    (folder / "log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return one(folder, train="log.csv", standardize=False, **keys)


def cells(data):
    x, y, _ = everything(data)
    return sorted(np.c_[x, y].tolist())


def names(data):
    return [column.name for column in data.schema.inputs.columns]


def write(path, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def each_line(header, row):
    return "\n".join([header.format(LINES[0]), *(row.format(line, i) for i, line in enumerate(LINES[1:], 1))])


SAME = {
    "clean": (CLEAN, {}),
    "Windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "old Mac": (CLEAN.replace("\n", "\r"), {}),
    "no last line end": (CLEAN.strip(), {}),
    "blank rows": ("\n" + CLEAN.replace("dog\n", "dog\n\n  \n") + ",,\n", {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "spaces": (CLEAN.replace(",", " "), {"delimiter": " "}),
    "padding": (CLEAN.replace(",", " , "), {}),
    "quotes": ("".join('"' + line.replace(",", '", "') + '"\n' for line in LINES), {}),
    "trailing separators": (CLEAN.replace("\n", ",\n"), {}),
    "trailing separators below": (each_line("{}", "{},"), {}),
    "spellings": (CLEAN.replace("label", "LABEL").replace("-", "−").replace("19,north", "1.9e1,North."), {}),
    "decomposed accent": (CLEAN.replace("ü", "u\u0308", 1), {}),
    "decimal comma": (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "title": ("Export\n\n" + CLEAN, {"skip_rows": 2}),
    "no header": (CLEAN.partition("\n")[2], {"header": ["temp", "site", "label"]}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "R's row names": (each_line("{}", '"{1}",{0}'), {}),
    "pandas' index": (each_line(",{}", "{1},{0}"), {}),
    "ids and dates": (each_line("id,when,{}", "{1},2024-01-0{1} 10:00,{0}"), {}),
    "free text": (each_line("{},note", '{0},"a,\nnote {1}"'), {}),
    "constant text": (each_line("{},note", "{},checked"), {}),
    "half a line": (CLEAN + "7,nor", {}),
    "half a line up to its target": (CLEAN + "7,north,", {}),
    "half a character": ((CLEAN + "7,Sü").encode()[:-1], {}),
    "power cut": (CLEAN + "\0" * 40, {}),
    "a row with no target": (CLEAN + "7,north,NA\n", {}),
}


@pytest.mark.parametrize(("text", "keys"), SAME.values(), ids=SAME)
def test_files_as_people_save_them_give_the_clean_files_rows(tmp_path, text, keys):
    data = read(tmp_path, text, **keys)
    assert cells(data) == EXPECTED
    assert data.schema.classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("", {}, "log.csv is empty"),
        (LINES[0] + "\n", {}, "log.csv has column names but no rows"),
        (CLEAN.replace("\n19", "\n\nerror"), {}, "log.csv, row 5, column 'temp': 'error'"),
        (CLEAN.replace("19", "inf"), {}, "row 4, column 'temp': 'inf'"),
        (CLEAN.replace("19", "-9999999"), {}, r"row 4, column 'temp': -9999999 swamps"),
        (CLEAN.replace(",", ";").replace(".", ","), {}, "row 2, column 'temp'.*data.decimal"),
        (CLEAN.replace(",", ";"), {"decimal": ","}, "row 2, column 'temp': '21.5'"),
        (each_line("mass,{}", "{1} kg,{0}"), {}, "row 2, column 'mass': '1 kg'"),
        (CLEAN.replace("19,", "19,1,"), {}, "row 4 has 4 fields"),
        (each_line("{}", "{},5"), {}, "names 3 columns"),
        (CLEAN.replace("north,dog", 'north,"dog'), {}, "quote is never closed"),
        ("Export\n" + CLEAN, {}, "data.skip-rows"),
        ("Export,,\n" + CLEAN, {}, "data.skip-rows"),
        ("1.5,2,0\n3,4,1\n", {}, "data.header"),
        (CLEAN + "Total,,\n", {}, "row 6 .* sums up"),
        (CLEAN.replace("site", "temp"), {}, "more than one column called 'temp'"),
        (CLEAN.replace("cat", "Cat", 1), {}, "'Cat' and 'cat'"),
        (CLEAN.encode("cp1252"), {}, "data.encoding"),
        (CLEAN, {"target": "lable"}, "log.csv has no column 'lable'.*Did you mean 'label'"),
        (CLEAN, {"ignore": ["sight"]}, "no column 'sight', which data.ignore"),
        (CLEAN, {"columns": ["temp", "label"]}, "'label' is the target"),
        (CLEAN, {"task": "regression"}, "row 2, column 'label': 'cat'"),
        (CLEAN.replace("label", "kind"), {}, "data.target should name"),
        (each_line("when,{}", "2024-01-0{1},{0}"), {"columns": ["when"]}, "dates or times"),
        (CLEAN + "1,north,fox\n", {"holdout": 0.2}, "row 6: the class 'fox'"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, **keys)


@hypothesis_settings(max_examples=100, deadline=None, derandomize=True, database=None)
@for_all(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text(',;"\n\r\t \0-.19ae', max_size=6))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, start, length, damage):
    try:
        data = read(tmp_path_factory.getbasetemp(), CLEAN[:start] + damage + CLEAN[start + length :])
    except InputError:
        return
    assert np.isfinite(cells(data)).all()


def test_parquet_and_tables_in_memory_read_as_the_csv_does(tmp_path):
    table = pa.table(
        {
            "when": [datetime.datetime(2024, 1, day) for day in range(1, 5)],
            "temp": [21.5, -3.25, 19, 0.5],
            "site": pa.array(["north", "Süd"] * 2).dictionary_encode(),
            "tags": [[1]] * 4,
            "label": ["cat", "dog", "dog", "cat"],
        }
    )
    parquet.write_table(table, tmp_path / "log.parquet")
    assert cells(one(tmp_path, train="log.parquet", standardize=False)) == EXPECTED
    assert cells(one(given=Given(train=table), standardize=False)) == EXPECTED


def test_a_missing_value_takes_the_networks_mean_and_is_reported(tmp_path):
    write(tmp_path / "0.csv", a=[1, "", -999, "off"], label=[0.5, 1.5, 2.5, 3.5])
    write(tmp_path / "1.csv", a=[3, 8], label=[4.5, 5.5])
    run = settings(tmp_path, 2, train="{agent}.csv", missing=[-999, "off"], standardize=False)
    (first, _), _ = several(run, [[0], [1]])
    assert cells(first) == [[1, 0.5], [4, 1.5], [4, 2.5], [4, 3.5]]
    assert "0.csv, row 3, column 'a' (and 2 more)" in first.notices[0]


def test_a_table_sorted_by_a_measurement_keeps_it(tmp_path):
    rows = np.arange(30)
    write(tmp_path / "log.csv", n=rows + rows // 10, area=400 + 10 * rows, label=rows % 2)
    assert names(one(tmp_path, train="log.csv")) == ["area"]


def test_counters_and_clocks_are_left_out_unless_asked_for(tmp_path):
    rows = np.arange(30)
    clocks = {"n": rows * 7 % 30, "t": 1.7e9 + rows / 2, "day": 20240101 + rows // 2}
    write(tmp_path / "log.csv", **clocks, a=rows % 7, label=rows % 2)
    data = one(tmp_path, train="log.csv")
    assert names(data) == ["a"]
    assert sum("left out" in notice for notice in data.notices) == 3
    assert names(one(tmp_path, train="log.csv", columns=["a", "t"])) == ["a", "t"]


@pytest.mark.parametrize(
    ("extra", "found"),
    [([-999], True), ([-9999] * 900, True), ([9999, -9999], True), ([0], False), ([60], False), ([], False)],
)
def test_markers_are_told_from_readings(extra, found):
    values = np.r_[np.linspace(19, 24, 500), extra]
    assert swamping(values) == (500 if found else None)


def test_heavy_tails_are_not_markers_but_a_dead_sensor_is():
    assert all(swamping(np.random.default_rng(seed).lognormal(0, 2, 1000)) is None for seed in range(50))
    assert swamping(np.full(9, -9999.0)) == 0


@pytest.fixture
def devices(tmp_path):
    write(tmp_path / "0.csv", a=[1, 2], b=[10, 20], room=["hall"] * 2, label=["cat"] * 2)
    write(tmp_path / "1.csv", label=["dog"] * 2, Room=["attic"] * 2, B=[30, 40], a=[3, 4])
    write(tmp_path / "2.csv", b=[50, 60], room=["hall"] * 2, label=["ant"] * 2, a=[5, 6])
    return settings(tmp_path, 3, train="{agent}.csv", standardize=False)


def test_devices_with_one_class_each_and_columns_in_any_order_agree(devices):
    blocks, _ = several(devices, [[2], [1], [0]])
    assert blocks[0].schema == blocks[1].schema == several(devices, [range(3)])[0][0].schema
    assert blocks[0].schema.classes == ("ant", "cat", "dog")
    assert cells(blocks[0]) == [[5, 50, 0, 1, 0], [6, 60, 0, 1, 0]]
    assert cells(blocks[1]) == [[3, 30, 1, 0, 2], [4, 40, 1, 0, 2]]


def test_a_latecomer_adopts_the_schema_or_is_told_why_not(devices, tmp_path):
    (first, _), answers = several(devices, [[0], [1]])
    with pytest.raises(InputError, match=r"2\.csv, row 2: the class 'ant'"):
        latecomer(devices, 2, answers)
    write(tmp_path / "2.csv", b=[50], room=["cellar"], label=["dog"], a=[5], extra=[1])
    late = latecomer(devices, 2, answers)
    assert late.schema == first.schema
    assert cells(late) == [[5, 50, 0, 0, 1]]
    write(tmp_path / "2.csv", room=["hall"], label=["dog"], a=[5])
    with pytest.raises(InputError, match=r"2\.csv has no column 'b'"):
        latecomer(devices, 2, answers)


def test_free_text_ids_and_unrepeated_values_are_never_sent(tmp_path):
    secrets = [f"secret-{i}" for i in range(40)]
    write(
        tmp_path / "log.csv",
        note=secrets,
        essay=["secret " * 20] * 40,
        room=["secret", *["hall", "attic", "shed"] * 13],
        label=np.arange(40) * 1009 + 1009,
    )
    (data,), answers = several(settings(tmp_path, train="log.csv"), [[0]])
    assert names(data) == ["room"]
    assert "secret" not in repr(answers)
    assert "2018" not in repr(answers)


def test_a_grown_log_resumes_on_the_rows_that_it_had(tmp_path):
    text = CLEAN + "5,north,dog\n"
    before = read(tmp_path, text + "7,no", holdout=0.2)
    after = read(tmp_path, text + "7,no8,west,fox\nerror,west,fox\n9,we", holdout=0.2, limits=before.extent)
    assert (after.schema, after.extent, cells(after)) == (before.schema, [5], EXPECTED)
    assert held_out(after)[0].tolist() == [[5, 1, 0]]
    with pytest.raises(InputError, match="has 4 rows, but had 5"):
        read(tmp_path, CLEAN, limits=before.extent)


def test_prediction_takes_raw_rows_in_any_form(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN)
    schema = Schema.from_json(json.loads(json.dumps(one(tmp_path, train="log.csv").schema.to_json())))
    (tmp_path / "new.csv").write_text("site;other;temp\nSüd;x;2\nwest;y;\n")
    temps = np.array([21.5, -3.25, 19, 0.5])
    expected = torch.tensor([[(2 - temps.mean()) / temps.std(), 0, 1], [0, 0, 0]], dtype=torch.float32)
    columns = {"site": ["Süd", "west"], "temp": [2, None]}
    rows = [{"temp": 2, "site": "Süd"}, {"temp": None, "site": "west"}]
    for raw in (tmp_path / "new.csv", columns, rows, pa.table(columns), [[2, "Süd"], [np.nan, "west"]]):
        torch.testing.assert_close(schema.encode(raw), expected)
    for raw in (rows[0], [2, "Süd"]):
        torch.testing.assert_close(schema.encode(raw), expected[:1])
    assert schema.decode(torch.tensor([[0.0, 1], [1, 0]])).tolist() == ["dog", "cat"]
    with pytest.raises(InputError, match="no column 'site'"):
        schema.encode({"temp": 2})
    with pytest.raises(InputError, match="a row holds 2 values: 'temp', 'site'"):
        schema.encode(np.zeros((4, 3)))


def test_a_forecast_reads_the_targets_own_past(tmp_path):
    data = read(tmp_path, "v\n1.5\n2.5\n3.5\n4.5\n", target="v", columns=["v"], window=2, horizon=1)
    x, y, _ = everything(data)
    assert sorted(np.c_[x[..., 0], y].tolist()) == [[1.5, 2.5, 3.5], [2.5, 3.5, 4.5]]
    windows = data.schema.encode({"v": [1, 2, 3]})
    assert windows.tolist() == data.schema.encode(windows).tolist() == [[[1], [2]], [[2], [3]]]
    with pytest.raises(InputError, match="2 consecutive rows, not 1"):
        data.schema.encode({"v": 1})


def test_several_targets_and_numbered_categories(tmp_path):
    write(tmp_path / "log.csv", mode=[2, 5, "2.0", 5], u=[1, 2, 3, 4], v=[5, 6, 7, 8])
    data = one(tmp_path, train="log.csv", target=["v", "u"], categorical=["mode"], standardize=False)
    assert cells(data) == [[0, 1, 6, 2], [0, 1, 8, 4], [1, 0, 5, 1], [1, 0, 7, 3]]


def test_prediction_reads_a_file_to_its_end(tmp_path):
    schema, path = read(tmp_path, CLEAN).schema, tmp_path / "new.csv"
    path.write_text("temp,site,label\n1,north,\n,,\n2,north,\n3,north,")
    assert schema.encode(path)[:, 0].tolist() == [1, 2, 3]
    path.write_text(CLEAN + "3")
    with pytest.raises(InputError, match="row 6 has 1 fields"):
        schema.encode(path)


@pytest.mark.parametrize("form", ["Market {}", "Junction {}", "{} Mayfield Road", "March {}", "{}-Sept-24"])
def test_only_a_months_whole_name_makes_a_date(tmp_path, form):
    write(tmp_path / "log.csv", a=[1, 5, 2, 7], b=[form.format(i) for i in (1, 2, 1, 2)], label=[0, 1, 1, 0])
    is_date = form in ("March {}", "{}-Sept-24")
    assert names(one(tmp_path, train="log.csv")) == (["a"] if is_date else ["a", "b"])


def test_a_missing_marker_matches_in_a_float32_column():
    table = pa.table({"a": np.float32([1, -999.9, 3]), "label": [0, 1, 0]})
    data = one(given=Given(train=table), missing=[-999.9], standardize=False)
    assert cells(data) == [[1, 0], [2, 1], [3, 0]]


@pytest.mark.parametrize("classes", [["01", "02"], ["NA", "EU"], ["NA", "1"], ["1", "2"]])
def test_listed_classes_are_read_as_they_are_written(tmp_path, classes):
    write(tmp_path / "log.csv", a=[1, 5, 7], label=[*classes, "null"])
    assert cells(one(tmp_path, train="log.csv", classes=classes, standardize=False)) == [[1, 0], [5, 1]]

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemtheory as gt

ROWS = [("0.25", "0.75"), ("0.5", "1.5"), ("0.125", "1.25"), ("1e-3", "2")]


def read(text, **options):
    Path("runs.csv").write_text(text, encoding="utf-8", newline="")
    return gt.read_runs("runs.csv", **options)


@given(
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", "."), (",", ",")]),
    st.sampled_from([("train_loss", "test_loss"), ("Train Loss", "TEST_LOSS "), ("train/loss", "metrics.test_loss")]),
    st.sampled_from(["", "My runs, May; 2026\n\n", "sep=;\n"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(marks, names, title, newline, flags):
    (delimiter, decimal), (byte_order_mark, quoted, blanks, extras) = marks, flags
    lines = []
    for index, row in enumerate([names, *ROWS]):
        cells = [cell.replace(".", decimal) if index else cell for cell in row]
        cells = [str(index or ""), *cells, "note"] if extras else cells
        lines.append(delimiter.join(f'"{cell}"' if quoted or delimiter == decimal else cell for cell in cells))
        lines += [delimiter * 2, ""] * blanks
    runs = read("\ufeff" * byte_order_mark + (title + "\n".join(lines)).replace("\n", newline))
    assert np.column_stack([runs.train_loss, runs.test_loss]).tolist() == np.array(ROWS, float).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("train_loss,test_loss\n", "no runs"),
        ("train_loss,val_loss\n1,2", "no column 'test_loss' among 'train_loss', 'val_loss'"),
        ("train_loss,test_loss,Test Loss\n1,2,3", "could both be test_loss"),
        ("train_loss,test_loss\n0,5,1,5", "line 2 has 4 cells"),
        ("train_loss,test_loss\n1,2\n1,oops", "line 3: test_loss is 'oops'"),
        ("train_loss;test_loss\n1,250;2,500", "line 2.*decimals or thousands"),
        ("train_loss;test_loss\n0,5;0.7", "mixes decimal points and commas"),
        ("run,train_loss,test_loss\na,1,2\nb,1,3\nMean,1,2.5", "line 4.*summary"),
        ("epoch,train_loss,test_loss\n1,3,3\n2,2,3\n3,1,3", "count epochs"),
        ("draw,seed,train_loss,test_loss\n1,1,1,2\n1.0,1,1,3", "more than once"),
        ("objective,train_loss,test_loss\nerm,1,2\n,1,3", "line 3 has no objective"),
        ("objective,train_loss,test_loss\nerm,1,2\nERM,1,3", "letter case"),
    ],
)
def test_what_is_ambiguous_is_named(text, message):
    with pytest.raises(gt.InputError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous():
    assert read("train_loss;test_loss\n1,250;2,500", decimal=",").test_loss.tolist() == [2.5]
    assert read("train_loss;test_loss\n0,5;1.234,5").test_loss.tolist() == [1234.5]
    assert read("a,b,test_loss\n1,2,3", columns={"train_loss": "a", "test_loss": "B"}).test_loss.tolist() == [2]
    assert read("train_loss,test_loss\n1,\n1,NaN\n1,inf\n1,2").diverged.tolist() == [True, True, True, False]


def test_parquet_and_npz_hold_each_examples_loss(cli):
    train, test = np.random.default_rng(0).random(20), np.random.default_rng(1).random((20, 6))
    np.savez("runs.npz", train_loss=train, test_losses=test)
    pd.DataFrame({"Train Loss": train, "test_losses": list(test)}).to_parquet("runs.parquet")
    expected = gt.decompose(gt.Runs.from_arrays(train, test, True), 3).to_dict()
    for name in ("runs.npz", "runs.parquet"):
        assert "--shared-test or --fresh-test" in cli("analyze", name)[2]
        assert json.loads(cli("analyze", name, "--json", "--shared-test", "--m", 3)[1])["gamma"] == expected["gamma"]
        Path(name).write_bytes(Path(name).read_bytes()[:300])
        assert cli("analyze", name)[0] == 2
    np.savez("objects.npz", train_loss=np.array([{}]), test_loss=[1.0])
    assert "Object arrays cannot be loaded" in cli("analyze", "objects.npz")[2]

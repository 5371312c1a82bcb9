import numpy as np
import pandas as pd
import pytest

from spectraplex.io.options import ReadOptions
from spectraplex.io.table import read_table
from spectraplex.io.values import read_numbers

ROWS = "name,x,y\na,1,0.11\nb,2,0.22\nc,3,0.33\nd,6,0.44\n"


def count_rows(path, **options):
    return len(read_numbers(read_table(path, ["y"]), [1, 2], ReadOptions(**options))[0])


def make_frame(rng, row_count):
    x = rng.integers(300, 1000, row_count)
    return pd.DataFrame({"name": "run", "x": x, "y": rng.normal(5, 4, row_count).round(2)})


def sum_rows(frame, label):
    return pd.DataFrame({"name": [label], "x": frame.x.sum(), "y": round(frame.y.sum(), 2)})


@pytest.mark.parametrize(
    "last_rows",
    ["Total,5,5", ",12,1.1", "All,3,1.1", "Average,3,0.275", "SUM:,12,1.1\nMax,6,0.44"],
)
def test_trailing_totals_are_rejected(save_file, last_rows):
    with pytest.raises(ValueError, match=r"row 6, .* delete the row"):
        count_rows(save_file(ROWS + last_rows))
    assert count_rows(save_file(ROWS + last_rows), keep_totals=True) >= 5


@pytest.mark.parametrize("label", ["Subtotal", "North total", "Yhteensä", ""])
@pytest.mark.parametrize("layout", ["first", "middle", "below group", "above group", "nested"])
def test_totals_are_rejected_anywhere(save_file, label, layout):
    frame = make_frame(np.random.default_rng(0), 20)
    upper, lower = frame[:8], frame[8:]
    total, upper_total, lower_total = (sum_rows(rows, label) for rows in (frame, upper, lower))
    parts = {
        "first": [total, frame],
        "middle": [upper, total, lower],
        "below group": [upper, upper_total, lower],
        "above group": [upper, lower_total, lower],
        "nested": [upper, upper_total, lower, lower_total, total],
    }
    with pytest.raises(ValueError, match="total"):
        count_rows(save_file(pd.concat(parts[layout]).to_csv(index=False)))


def test_total_includes_the_rows_that_are_dropped(save_file):
    with pytest.raises(ValueError, match="row 7"):
        count_rows(save_file(ROWS + "e,5,\n,17,1.1\n"), drop_missing=True)


@pytest.mark.parametrize(
    "text",
    [
        ROWS + "e,12,1.3",
        ROWS + "centre,3,0.275",
        ROWS + "Average,1,1",
        ROWS + "Suma,7,0.5",
        ROWS.replace("b,", "Total,"),
        "name,x,y\na,1,2\nb,2,4\nc,3,6",
        "name,x,y\na,10000,30000\nb,10000,30000\nc,20000,60000\nd,10000,30000",
        "name,x,y\na,-1,-2\nb,1,2\nc,-2,-4\nd,2,4\ne,0,0",
        "name,x,y\n" + "".join(f"a,{2**i},{2**i}\n" for i in range(40)),
    ],
)
def test_data_that_resemble_totals_are_read(save_file, text):
    assert count_rows(save_file(text)) == len(text.splitlines()) - 1


@pytest.mark.parametrize("distribution", ["poisson", "lognormal", "normal"])
def test_random_tables_have_no_totals(save_file, distribution):
    rng = np.random.default_rng(0)
    for row_count in rng.integers(8, 60, 15):
        x, y = getattr(rng, distribution)(size=(2, row_count)).round(1)
        text = pd.DataFrame({"name": "run", "x": x, "y": y}).to_csv(index=False)
        assert count_rows(save_file(text)) == row_count

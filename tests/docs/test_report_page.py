"""The code on the page about the report runs."""

from pathlib import Path

from manual import blocks

import sciuq


def test_the_page_on_the_report_runs(calibrated, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sciuq.plot.page._png", lambda figure: "picture")
    ens = calibrated.forecast(data, times=data.time[90:95], steps=1, members=2)
    sciuq.write(ens[["a"]], "forecast.zarr")
    exec("".join(blocks("docs/report.md", "python")), {"sciuq": sciuq, "era": data})
    assert "Is it calibrated?" in capsys.readouterr().out
    assert "<h1>Winter 2009</h1>" in Path("report.html").read_text("utf-8")

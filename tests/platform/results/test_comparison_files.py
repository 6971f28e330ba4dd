import csv
import io
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from cavvy import InputError
from cavvy.results import compare, to_csv
from tests.platform.stored_runs import store_run

ODD = r"=_a&b% $\frac{$ <i>"


@pytest.fixture
def comparison():
    curves = [{10: member, 20: 2 * member} for member in range(3)]
    store_run("odd", ODD, "$_x^$", [-3, -2, -1], curves=curves)
    store_run("plain", "[ppo]", "$_x^$", [-30, -20, -10], curves=curves)
    return compare("*")


def rows_of(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\tx", "\r=1", "  =1", "-1+1"])
def test_no_cell_or_header_is_a_formula(text):
    frame = pd.DataFrame({text: [text], "mixed": pd.Series([text], dtype="category")})
    assert rows_of(to_csv(frame)) == [[f"'{text}", "mixed"], [f"'{text}"] * 2]


def test_numbers_stay_numbers_and_text_stays_in_its_cell():
    frame = pd.DataFrame({"a": [-1.5, None], "b": [-2, "x\r=1"], "c": ["-3e-4", None]})
    assert rows_of(to_csv(frame))[1:] == [["-1.5", "-2", "-3e-4"], ["", "x\r=1", ""]]


def test_tables_keep_names_as_text(comparison):
    rows = rows_of(comparison.render("csv").decode())
    assert rows[1][:5] == ["iqm", f"'{ODD}", "", "", "-2.0"]
    latex = comparison.render("latex").decode()
    assert r"=\_a\&b\% \$\textbackslash{}frac\{\$ \textless{}i\textgreater{} & $-$2 " in latex
    assert "\n{[}ppo{]} & " in latex
    assert "<i>" not in comparison._repr_html_()
    assert "[ppo]" in repr(comparison)


@pytest.mark.parametrize("engine", ["pdflatex", "lualatex"])
def test_the_latex_compiles_with_awkward_labels_and_failed_members(engine, tmp_path):
    if not shutil.which(engine):
        pytest.skip(f"{engine} is not installed")
    labels = [
        ODD,
        "[*]",
        'a--b "c" `d` ~^#|',
        "\u03b3\u22640.9",
        "\u5b66\u7fd2 \U0001f680",
        "\xabZa\u017c\xf3\u0142\u0107 \u0105\xbb",
    ]
    for place in range(12):
        store_run(f"r_{place}", f"a{place}", "$_x^$", [-place, None, 3, 4], stopped={0: 10})
    for place in range(60):  # A note for each, which is more than a caption can hold.
        store_run(f"elsewhere{place}", "a0", f"An environment with a long name {place}", [1])
    store_run("lost", "lost", "$_x^$", [None] * 4, status="failed")
    named = {f"a{place}": label for place, label in enumerate(labels)}
    compare("*", labels=named, all_pairs=True).write(f"latex:{tmp_path}/results.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\begin{document}\listoftables\input{results}\input{results}\end{document}"
    )
    command = [engine, "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout


def test_latex_has_only_characters_that_pdflatex_knows():
    store_run("one", "\u03b3 \xe9 \u5b66 a--b", "A", [1])
    expected = "$\\gamma$ \xe9 \\cavvychar{\u5b66}{5B66} a-{}-b"
    assert expected in compare("one").render("latex").decode()


@pytest.mark.parametrize("kind", ["curves", "intervals", "profiles", "improvement"])
def test_figures_embed_truetype_and_never_read_names_as_mathematics(comparison, kind):
    pytest.importorskip("matplotlib")
    pdf = comparison.render(kind, ".pdf")
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert rb"_a&amp;b% $\frac{$" in comparison.render(kind, ".svg")


def test_files_are_written_all_or_none_and_over_nothing(comparison, tmp_path):
    table, data = tmp_path / "out" / "a.tex", tmp_path / "out" / "b.csv"
    (tmp_path / "file").write_text("mine")
    refused = {
        f"csv:{tmp_path}/file": "exists already",
        f"csv:{tmp_path}/file/b.csv": "Could not write",
        f"csv:{tmp_path}": "not a file",
        f"csv:{table}": "both",
        f"pdf:{data}": "curves:FILE.pdf",
        f"curves:{tmp_path}/c.doc": "should end in",
        "csv": "csv:FILE",
    }
    for target, message in refused.items():
        with pytest.raises(InputError, match=message):
            comparison.write([f"latex:{table}", target])
    assert not table.parent.exists()
    comparison.write([f"latex:{table}", f"curves:{data}"])
    assert pd.read_csv(data)["value"].tolist() == [1, 2, 1, 2]
    comparison.write(f"csv:{table}", overwrite=True)
    assert table.read_text().startswith("statistic,")


def test_a_missing_matplotlib_is_named_with_its_extra(comparison, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(InputError, match=r"cavvy\[figures\]"):
        comparison.render("curves", ".pdf")

import onnx

from benchmarks.models import main


def test_a_model_is_tuned_checked_and_tabulated(tmp_path, monkeypatch, capsys):
    for name in ("FUSETUNE_HOME", "FUSETUNE_DATABASE_URL"):  # so that they are put back
        monkeypatch.setenv(name, "")
    monkeypatch.setattr("benchmarks.clocks._ROUNDS", 1)
    monkeypatch.setattr("benchmarks.models._LOADS", 1)
    monkeypatch.setattr("benchmarks.floor._PROBES", 1)
    text = """<ir_version: 8, opset_import: ["" : 11]>
    net (float[n, 6] x) => (float[6] y) { t = Transpose(x) y = ReduceSum<axes = [1], keepdims = 0>(t) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    assert main([f"{tmp_path}/net.onnx:n=5", "--budget", "1"]) == 0
    peers, plans = (
        dict(zip(*(line.strip("| ").split(" | ") for line in table.splitlines()[::2]), strict=True))
        for table in capsys.readouterr().out.split("\n\n")[1:]
    )
    assert (plans["`tvm`"][-3:], plans["`tvm-reduce`"][-3:], plans["Groups that differ"]) == (
        "(2)",
        "(1)",
        "1",
    )
    assert peers["Model"] == "net" and float(peers["Best peer / ours"][:-1]) > 0

import ctypes

from tests.bundle import sparse_bundles
from tests.bundle.sparse_bundles import WEIGHT, assert_computes_layer, build_in_form, with_stray_element
from tests.bundle.test_bundle import manifest_in, model_in
from tests.sparse_graphs import normal


def test_invalid_structure_is_refused_by_name(tmp_path):
    sparse_bundles.check_given_structure(tmp_path)


def test_a_sparse_bundle_takes_only_weights_of_its_structure(tmp_path, monkeypatch):
    sparse_bundles.check_pruned_weight(tmp_path, monkeypatch)
    assert manifest_in(tmp_path)["checked"]
    library, bias = ctypes.CDLL(tmp_path / "libmodel.so"), normal(45)
    create, destroy = (library[f"{manifest_in(tmp_path)['prefix']}_{name}"] for name in ("create", "destroy"))
    create.restype = ctypes.c_void_p
    for weight, fits in ((-WEIGHT, True), (with_stray_element(), False)):
        model = create(1, (ctypes.c_void_p * 2)(weight.ctypes.data, bias.ctypes.data))
        assert (model is not None) == fits
        destroy(ctypes.c_void_p(model))


def test_tables_and_bound_constants_share_a_source(tmp_path, monkeypatch):
    build_in_form(tmp_path, monkeypatch, bind_constants=True)
    assert not list(tmp_path.glob("*.bin"))
    assert_computes_layer(model_in(tmp_path))


def test_a_dense_bundle_is_tied_to_nothing(tmp_path, monkeypatch):
    build_in_form(tmp_path, monkeypatch)
    report = build_in_form(tmp_path, monkeypatch, ())
    assert not report.notes and not (tmp_path / "structure.bin").exists()
    assert_computes_layer(model_in(tmp_path, constants={"w": WEIGHT + 1}), WEIGHT + 1)

import numpy as np

from tests.bundle import sparse_bundles
from tests.bundle.sparse_bundles import WEIGHT, assert_computes_layer, build_in_form, with_stray_element
from tests.bundle.test_bundle import manifest_in, model_in
from tests.bundle.test_c_interface import Library
from tests.measure.test_sparse_feeds import ARGUMENTS, FAULTS
from tuner.codegen.errors import Error


def test_invalid_structure_is_refused_by_name(tmp_path):
    sparse_bundles.check_given_structure(tmp_path)
    library, inputs = Library(tmp_path), manifest_in(tmp_path)["inputs"]

    def outcome(arrays):
        code = library.load(None, indices=np.int32(arrays["indices"]))
        return code or library.run(*(np.asarray(arrays[each["name"]], each["dtype"]) for each in inputs))[0]

    assert outcome(ARGUMENTS) == 0
    for name, values, _ in FAULTS:
        assert outcome(ARGUMENTS | {name: values}) == Error.STRUCTURE.code and repr(name) in library.detail


def test_a_sparse_bundle_takes_only_weights_of_its_structure(tmp_path, monkeypatch):
    sparse_bundles.check_pruned_weight(tmp_path, monkeypatch)
    assert manifest_in(tmp_path)["checked"]
    library = Library(tmp_path)
    assert library.load(tmp_path, w=-WEIGHT) == 0
    assert library.load(tmp_path, w=with_stray_element()) == Error.STRUCTURE.code and "'w'" in library.detail


def test_tables_and_bound_constants_share_a_source(tmp_path, monkeypatch):
    build_in_form(tmp_path, monkeypatch, bind_constants=True)
    assert not list(tmp_path.glob("*.bin"))
    assert_computes_layer(model_in(tmp_path))


def test_a_dense_bundle_is_tied_to_nothing(tmp_path, monkeypatch):
    build_in_form(tmp_path, monkeypatch)
    report = build_in_form(tmp_path, monkeypatch, ())
    assert not report.notes and not (tmp_path / "structure.bin").exists()
    assert_computes_layer(model_in(tmp_path, constants={"w": WEIGHT + 1}), WEIGHT + 1)

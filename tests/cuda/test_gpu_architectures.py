"""`--arch` for GPUs, from sm_75 on."""

import subprocess
from functools import partial
from typing import get_args

import pytest

import tuner
from tests.bundle.test_bundle import manifest_in, model_in
from tests.cuda import bundles
from tests.search.graphs import bag
from tuner.measure.gpu.devices import find_gpu, nvrtc_architectures
from tuner.options import GpuArch
from tuner.target.device import capability_of
from tuner.target.gpus import ARCHITECTURES


def test_every_architecture_of_nvrtc_is_an_option_with_a_device(nvrtc):
    assert list(ARCHITECTURES) == list(get_args(GpuArch))
    assert {arch for arch in nvrtc_architectures() if capability_of(arch) >= 75} <= ARCHITECTURES.keys()


def test_each_is_predicted_for_without_nvrtc(monkeypatch):
    monkeypatch.setattr("tuner.measure.gpu.devices.nvrtc_version", lambda: None)
    for arch in ARCHITECTURES:
        report = tuner.predict(bag(), arch=arch)
        assert (report.device.target, report.device.isa) == ("cuda", arch)


@pytest.mark.parametrize("arch", ["sm_70", "sm_91", "sm_90a", "sm_", "sm_{x}"])
def test_another_is_refused_with_the_known_ones(arch):
    with pytest.raises(tuner.InputError, match=r"option arch: .* one of sm_75, .* sm_121\. For an older"):
        tuner.predict(bag(), arch=arch)


def test_one_that_the_installed_nvrtc_lacks_is_built_without_it(nvrtc, tmp_path):
    arch = min(ARCHITECTURES.keys() - nvrtc_architectures())  # none knows both sm_101 and sm_110
    assert f"no NVRTC for {arch}" in tuner.build(bag(), tmp_path, arch=arch).notes[-1]
    assert manifest_in(tmp_path)["device"]["isa"] == arch


def test_the_limits_of_a_nominal_gpu_are_those_of_a_local_one(fake_gpu):
    assert find_gpu().limits == ARCHITECTURES["sm_80"].limits


@pytest.mark.parametrize("arch", bundles.each_architecture())
def test_a_bundle_builds_for_each(nvcc, arch, tmp_path):
    tuner.build(bundles.scaled_rows(), tmp_path, arch=arch)
    subprocess.run(["make", "-C", tmp_path, "example"], check=True)
    assert f"-arch {arch}{'a' * (arch == 'sm_90')} ".encode() in (tmp_path / "libmodel.so").read_bytes()


def test_an_older_gpu_runs_a_bundle_unless_it_lacks_an_instruction(fake_gpu, tmp_path, monkeypatch):
    tuner.build(bundles.scaled_rows(), tmp_path, arch="sm_90")
    monkeypatch.setenv("FAKE_GPU_CAPABILITY", "75")
    bundles.assert_scales_rows(model_in(tmp_path)(bundles.X))
    with (tmp_path / "model.cu").open("a") as source:
        source.write("#if FAKE_CUDA_ARCH < 800\n#error no such instruction\n#endif\n")
    with pytest.raises(RuntimeError, match=r"for sm_90, .* older GPU: export the bundle with --arch sm_75"):
        model_in(tmp_path)


@pytest.mark.parametrize(("capability", "advice"), [("30", r"fusetune\[cuda12\]"), ("990", "a newer one")])
def test_a_gpu_that_nvrtc_cannot_compile_for_is_told_what_to_install(
    nvrtc, fake_gpu, monkeypatch, capability, advice
):
    gpu = find_gpu().model_copy(update={"isa": f"sm_{capability}"})
    monkeypatch.setattr("tuner.search.site.find_gpu", lambda: gpu)
    for request in (tuner.tune, partial(tuner.build, export="unwritten")):
        with pytest.raises(
            tuner.UnavailableError, match=f"cannot compile for .* sm_{capability}: .*{advice}"
        ):
            request(bag(), target="cuda")

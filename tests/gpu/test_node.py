"""A machine whose driver, cards or links are not as they should be."""

import os
import sys

import pytest
import torch
from rehearsal_support import verdict

from envforge.probe.checks import driver, nccl_memory
from envforge.probe.protocol.plan import Variant

H100, UNLISTED = "NVIDIA H100 80GB HBM3", "NVIDIA RTX A6000"
NOT_SUPPORTED, NO_PERMISSION, GPU_IS_LOST = 3, 4, 15


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (34, "driver-library-mismatch"),
        (35, "driver-too-old"),
        (100, "gpu-not-visible"),
        (101, "gpu-not-visible"),
        (214, "gpu-unhealthy"),
        (802, "fabric-manager-not-running"),
        (803, "driver-library-mismatch"),
        (804, "forward-compat-unsupported"),
        (999, "gpu-init-failed"),
        (304, "gpu-init-failed"),
    ],
)
def test_device_files_with_no_usable_card_fail(probe, machine, dev, error, cause):
    machine(init_error=error)
    results = probe("gpu.kernels")
    assert verdict(results, "gpu.driver") == ("fail", cause)
    assert results["gpu.kernels"].detail == "gpu.driver failed"


def test_a_driver_with_no_device_file_is_no_gpu(probe, machine):
    machine(init_error=100)
    assert {probe("gpu.count")[id].detail for id in ("gpu.driver", "gpu.count")} == {"no GPU is visible"}


def test_device_files_with_no_driver_library_fail(probe, dev, monkeypatch):
    load = driver.ctypes.CDLL
    monkeypatch.setattr(
        driver.ctypes, "CDLL", lambda name, **more: load(name.replace("libcuda.", "libabsent."), **more)
    )
    assert verdict(probe("gpu.driver"), "gpu.driver") == ("fail", "container-runtime-missing")


def test_a_driver_that_torch_cannot_use_fails(probe, machine, monkeypatch):
    refusal = "unsatisfied condition: cuda>=13.0"
    assert verdict(probe("gpu.driver", gpu_refusal=refusal), "gpu.driver") == ("fail", "driver-too-old")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert verdict(probe("gpu.driver"), "gpu.driver") == ("fail", "gpu-not-visible")
    machine(driver_cuda=11040)
    result = probe("gpu.driver")["gpu.driver"]
    assert (result.cause, "(CUDA 11.4) cannot run" in result.detail) == ("driver-too-old", True)


def test_only_a_device_of_the_kernels_vouches_for_the_cards(probe, dev):
    (dev / "nvidiactl").touch()
    assert verdict(probe("gpu.device-files"), "gpu.device-files") == ("skip", None)
    (dev / "dxg").symlink_to(os.devnull)
    assert verdict(probe("gpu.device-files"), "gpu.device-files") == ("pass", None)


@pytest.mark.parametrize(
    ("cards", "variables", "settings", "expected"),
    [
        (2, {}, {}, ("pass", None)),
        (1, {}, {}, ("fail", "gpu-missing")),
        (1, {"CUDA_VISIBLE_DEVICES": "0,1"}, {}, ("fail", "gpu-missing")),
        (2, {"CUDA_VISIBLE_DEVICES": "1"}, {}, ("warn", None)),
        (2, {"CUDA_VISIBLE_DEVICES": "1,-1,0"}, {}, ("warn", None)),
        (1, {"STAND_IN_NAME": f"{H100} MIG 1g.10gb"}, {}, ("pass", None)),
        (2, {}, {"expected_gpus": 3}, ("fail", "gpu-missing")),
        (1, {}, {"expected_gpus": 1}, ("pass", None)),
        (2, {}, {"host_gpus": 3}, ("fail", "gpu-missing")),
        (2, {}, {"host_gpus": 2}, ("pass", None)),
        (2, {}, {"nodes": 1, "gpus_per_node": 4}, ("fail", "gpu-missing")),
        (1, {}, {"nodes": 1, "gpus_per_node": 1}, ("pass", None)),
        (2, {}, {"nodes": 1}, ("skip", None)),
        (0, {}, {"nodes": 1}, ("skip", None)),
        (2, {"SLURM_GPUS_ON_NODE": "4"}, {}, ("fail", "gpu-missing")),
        (2, {"SLURM_GPUS_ON_NODE": "4", "CUDA_VISIBLE_DEVICES": "0,1"}, {}, ("pass", None)),
        (2, {"SLURM_GPUS_ON_NODE": "3", "CUDA_VISIBLE_DEVICES": "0,1,2"}, {}, ("fail", "gpu-missing")),
    ],
)
def test_every_card_must_be_usable(probe, machine, dev, monkeypatch, tmp_path, cards, variables, settings, expected):
    """The machine has two device files, and three cards on its bus."""
    monkeypatch.setattr(driver, "BOUND_TO_THE_DRIVER", tmp_path)
    for name in ("0000:10:00.0", "0000:11:00.0", "0000:12:00.0", "bind"):
        (tmp_path / name).touch()
    machine(cards=cards)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert verdict(probe("gpu.count", **settings), "gpu.count") == expected


def test_a_card_that_the_scheduler_denies_is_not_missing(probe, dev):
    # Not even root may read this.
    (dev / "nvidia2").symlink_to("/proc/sys/vm/drop_caches")
    assert verdict(probe("gpu.count"), "gpu.count") == ("pass", None)
    (dev / "nvidia3").symlink_to("/dev/tty")  # No such device.
    assert verdict(probe("gpu.count"), "gpu.count") == ("fail", "gpu-missing")


def test_a_job_that_is_denied_every_card_has_no_gpu(probe, machine, dev):
    for device in dev.iterdir():
        device.unlink()
        device.symlink_to("/proc/sys/vm/drop_caches")
    machine(init_error=100)
    assert verdict(probe("gpu.driver"), "gpu.driver") == ("skip", None)


@pytest.mark.parametrize("settings", [{"nodes": 1, "gpus_per_node": 8}, {"expected_gpus": 1}])
def test_a_job_that_asked_for_gpus_and_got_none_fails(probe, machine, settings):
    machine(cards=0)
    assert verdict(probe("gpu.count", **settings), "gpu.count") == ("fail", "gpu-not-visible")


@pytest.mark.parametrize(
    ("fault", "status", "cause", "detail"),
    [
        ({"ecc": 2}, "fail", "gpu-unhealthy", "2 uncorrectable ECC"),
        ({"sram": 1}, "warn", "gpu-unhealthy", "1 uncorrectable SRAM"),
        ({"remap_pending": 1}, "fail", "gpu-unhealthy", "a row remap is pending"),
        ({"remap_failed": 1}, "fail", "gpu-unhealthy", "a row remap has failed"),
        ({"recovery": 2}, "fail", "gpu-unhealthy", "the driver asks for a reboot"),
        ({"ecc": -GPU_IS_LOST}, "fail", "gpu-unhealthy", "NVML says: GPU is lost"),
        (
            {"throttle": 0x48},
            "warn",
            "gpu-throttled",
            "its clocks are held down by a hardware slowdown and overheating",
        ),
        ({"pcie_width": 8, "pcie_max_width": 8}, "warn", "pcie-link-narrow", "its PCIe link is x8, not x16"),
        ({"pcie_width": 4, "name": UNLISTED}, "warn", "pcie-link-narrow", "its PCIe link is x4, not x16"),
        ({"nvlinks_up": 11}, "fail", "nvlink-down", "11 of its 12 NVLinks"),
        ({"nvlinks_up": 0, "nvlinks": 18, "name": H100}, "fail", "nvlink-down", "0 of its 18 NVLinks"),
        ({"nvlinks_up": 2, "nvlinks": 4, "name": UNLISTED}, "warn", "nvlink-down", "2 of its 4 NVLinks"),
        ({"nvlinks_up": 0, "nvlinks": 6, "name": UNLISTED}, "warn", "nvlink-down", "0 of its 6 NVLinks"),
        ({"fabric_state": 2}, "fail", "fabric-manager-not-running", "its registration with the NVLink fabric has not"),
        ({"fabric_status": 9}, "fail", "fabric-manager-not-running", "its registration with the NVLink fabric failed"),
        ({"throttle": 0x20, "nvlinks_up": 3}, "fail", "nvlink-down", "3 of its 12 NVLinks"),
    ],
)
def test_an_unhealthy_card_is_named(probe, machine, fault, status, cause, detail):
    machine(**fault)
    results = probe("gpu.health", "gpu.family")
    assert verdict(results, "gpu.health") == (status, cause)
    assert results["gpu.health"].detail.startswith(f"GPU 1 (0000:11:00.0): {detail}")
    assert results["gpu.family"].status == ("skip" if status == "fail" else "pass")


@pytest.mark.parametrize(
    ("healthy", "skipped"),
    [
        ({"name": "NVIDIA A100 80GB PCIe", "nvlinks_up": 0, "all_faulty": 1}, "NVLinks"),
        ({"name": "NVIDIA A10G", "pcie_width": 8, "nvlinks": 0, "fabric_state": 0}, "NVLinks, fabric state"),
        ({"cards": 1, "nvlinks_up": 0}, "NVLinks"),
        ({"ecc": -NOT_SUPPORTED, "recovery": -NO_PERMISSION, "pcie_width": 0}, "ECC, recovery action, PCIe width"),
    ],
)
def test_what_a_machine_lacks_or_hides_is_skipped(probe, machine, healthy, skipped):
    machine(**healthy)
    result = probe("gpu.health")["gpu.health"]
    passed, _, left_out = result.detail.partition("; skipped, as this machine does not show them: ")
    assert (result.status, left_out) == ("pass", skipped)
    assert not any(name in passed for name in filter(None, skipped.split(", ")))


@pytest.mark.parametrize(("cards", "status"), [(2, "warn"), (8, "fail")])
def test_only_a_part_of_a_board_may_have_its_links_turned_off(probe, machine, cards, status):
    machine(cards=cards, nvlinks_up=0, all_faulty=1)
    assert verdict(probe("gpu.health"), "gpu.health") == (status, "nvlink-down")


def test_only_the_jobs_own_cards_are_judged(probe, machine, monkeypatch):
    machine(ecc=1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert verdict(probe("gpu.health"), "gpu.health") == ("pass", None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert probe("gpu.health")["gpu.health"].detail.startswith("GPU 0 (0000:11:00.0)")


@pytest.mark.parametrize(
    ("fault", "status"),
    [({"read_error": NOT_SUPPORTED}, "skip"), ({"nvml_error": NO_PERMISSION}, "skip"), ({"nvml_error": 15}, "fail")],
)
def test_health_that_cannot_be_read_is_no_pass(probe, machine, fault, status):
    machine(**fault)
    assert verdict(probe("gpu.health"), "gpu.health")[0] == status


def test_old_or_absent_bindings(probe, monkeypatch):
    monkeypatch.delattr("pynvml.c_nvmlGpuFabricInfo_t")
    assert probe("gpu.health")["gpu.health"].detail.endswith("does not show them: fabric state")
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert probe("gpu.health")["gpu.health"].detail == "nvidia-ml-py is not installed"


@pytest.mark.parametrize("fault", [{"nvlinks_up": 1}, {"cards": 1}, {"init_error": 999}])
def test_a_build_machines_faults_neither_fail_the_image_nor_prove_it(probe, machine, dev, fault):
    machine(**fault)
    results = probe("gpu.count", "gpu.health", "gpu.kernels", host_must_fit=False)
    assert results["gpu.kernels"].status == "skip"
    assert "fail" not in {result.status for result in results.values()}


def test_cards_and_torch_must_suit_the_targets(probe):
    assert verdict(probe("gpu.family", capabilities=["6.0"]), "gpu.family") == ("skip", None)
    assert verdict(probe("gpu.family", capabilities=["6.0"], cards_must_be_targets=True), "gpu.family") == (
        "fail",
        "gpu-not-targeted",
    )
    assert verdict(probe("torch.archs", capabilities=["2.0"]), "torch.archs") == ("fail", "torch-lacks-gpu-arch")


def test_a_card_that_admits_one_process_gets_one_rank(probe, machine):
    machine(cards=1, exclusive=1)
    assert verdict(probe("nccl.collectives"), "nccl.collectives") == ("skip", None)


@pytest.mark.parametrize(
    ("floors", "seen_met", "status"),
    [
        ({}, [], "pass"),
        ({"memory": 1e-3, "host": 1e-3, "peer": 1e-3, "all_reduce": 1e-3}, [], "pass"),
        ({"peer": 1e6, "all_reduce": 1e6}, ["memory"], "warn"),
        ({"host": 1e6, "all_reduce": 1e6}, ["host", "all_reduce"], "fail"),
    ],
)
def test_only_a_floor_that_was_seen_met_fails(probe, small_transfers, floors, seen_met, status):
    row = Variant([os.environ["STAND_IN_NAME"]], floors=floors, all_reduce_cards=2, all_reduce_gb=2, seen_met=seen_met)
    results = probe("gpu.bandwidth", "nccl.bandwidth", variants=[row])
    assert {verdict(results, id)[0] for id in ("gpu.bandwidth", "nccl.bandwidth")} == {status}
    assert "in a 8 MB all_reduce" in results["nccl.bandwidth"].detail


def test_a_floor_is_not_applied_where_its_size_does_not_fit(probe, machine, small_transfers):
    machine(free=8 * 1024**2)
    row = Variant([os.environ["STAND_IN_NAME"]], floors={"all_reduce": 1e6}, all_reduce_cards=2, all_reduce_gb=2)
    assert (
        "4 MB all_reduce; the catalog has no floor" in probe("nccl.bandwidth", variants=[row])["nccl.bandwidth"].detail
    )
    assert verdict(probe("nccl.bandwidth", min_busbw=1e6), "nccl.bandwidth") == ("fail", "bandwidth-too-low")


@pytest.fixture
def small_transfers(monkeypatch):
    """Here a gigabyte is 4 MB."""
    for name, megabytes in {"COPY_BYTES": 4, "SMALL_BYTES": 1, "GB": 4}.items():
        monkeypatch.setattr(f"envforge.probe.checks.bandwidth.{name}", megabytes * 1024**2)
    monkeypatch.setattr("envforge.probe.checks.bandwidth.SECONDS_FOR_ONE", 1000)


@pytest.mark.parametrize(("version", "trapped"), [((2, 23, 4), False), ((2, 26, 2), True), ((2, 26, 5), False)])
def test_an_nccl_that_needs_numa_calls_is_steered_round_them(probe, monkeypatch, version, trapped):
    join = torch.distributed.init_process_group

    def join_and_look(*arguments, **options):
        assert os.environ.get("NCCL_CUMEM_HOST_ENABLE") == ("0" if trapped else None)
        join(*arguments, **options)

    monkeypatch.delenv("NCCL_CUMEM_HOST_ENABLE", raising=False)
    monkeypatch.setattr(torch.cuda.nccl, "version", lambda: version)
    monkeypatch.setattr(torch.distributed, "init_process_group", join_and_look)
    # Engines differ in whether they deny it. No kernel has this one.
    monkeypatch.setattr(nccl_memory, "_GET_MEMPOLICY", {})
    results = probe("libraries.nccl-memory", "nccl.collectives")
    assert verdict(results, "libraries.nccl-memory") == (("warn", "nccl-numa-denied") if trapped else ("pass", None))
    assert results["nccl.collectives"].status == "pass"
    monkeypatch.setenv("NCCL_CUMEM_HOST_ENABLE", "0")
    assert not nccl_memory.lacks_fallback()

"""`ferry doctor` on ggml's SYCL backend."""

from ...engine.test_command_doctor import device_of, report_of, results, routes

EVERYWHERE = {"input ring", "plain copies", "pinned copies", "streamed offload", "device copies"}


def test_the_routes_that_sycl_has_pass_and_the_others_are_unused(engine, sycl):
    report = report_of(engine.libraries, **sycl)
    assert report["ok"], report
    assert device_of(report, "SYCL0")["budget"]["certainty"] == "estimated"
    assert routes(results(report, "SYCL0"), verdict="passed") == EVERYWHERE | {"system memory"}


def test_it_says_why_a_device_gets_no_system_memory(engine, sycl):
    report = report_of(engine.libraries, **sycl, CARD_NO_RAM=1, FERRY_SYSTEM_MEMORY="large")
    assert report["ok"], report
    assert results(report, "SYCL0")["system memory"]["verdict"] == "unused"
    assert any("cannot go to system memory: sycl::" in line for line in report["messages"])

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import torchkiln_in_process

from torchkiln.matrix import load_matrix
from torchkiln.matrix.machine import Machine, parse_driver, parse_gpu, parse_gpus
from torchkiln.matrix.pick import CertificateSummary, rank_variants
from torchkiln.util import paths
from torchkiln_core.compat import releases
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.versions import release

MATRIX = load_matrix(paths.MATRIX)
MACHINES = st.builds(
    Machine,
    st.sampled_from(sorted(releases.DRIVERS)),
    st.sets(
        st.sampled_from([60, 70, 75, 80, 86, 89, 90, 100, 103, 120]), min_size=1, max_size=2
    ).map(lambda gpus: tuple(sorted(gpus))),
)


def verdicts(machine):
    found = rank_variants(
        MATRIX.variants.values(), machine, {"cu130": CertificateSummary(certified=True)}
    )
    return {verdict.variant: verdict for verdict in found}


@pytest.mark.parametrize(
    ("name", "gpu"),
    [
        *(("A100", 80), ("NVIDIA A100-SXM4-80GB", 80), ("a10g", 86), ("NVIDIA RTX A6000", 86)),
        *(("NVIDIA RTX A1000", 86), ("Tesla V100-PCIE-16GB", 70), ("Tesla T4", 75), ("L40S", 89)),
        *(("NVIDIA H100 80GB HBM3", 90), ("NVIDIA RTX 5000 Ada Generation", 89), ("rtx4090", 89)),
        *(("Quadro RTX 5000", 75), ("NVIDIA GeForce RTX 5090", 120), ("B200", 100), ("B300", 103)),
        *(("sm_80", 80), ("sm_90a", 90), ("8.6", 86), ("12.0", 120), ("sm_120", 120), ("P100", 60)),
    ],
)
def test_gpus_by_name(name, gpu):
    assert parse_gpu(name) == gpu


@given(
    st.lists(st.sampled_from(["V100", "H100", "sm_86", "7.5", "L40S"]), min_size=1, max_size=4),
    st.sampled_from([",", ", ", ";", " ", "/", "+", " and "]),
)
def test_no_gpu_of_a_list_is_dropped(names, separator):
    assert parse_gpus(separator.join(names)) == set(map(parse_gpu, names))


def test_a_name_of_several_words_is_one_gpu_and_an_unknown_one_in_a_list_is_refused():
    assert parse_gpus("NVIDIA RTX 5000 Ada Generation, NVIDIA A100-SXM4-80GB") == {89, 80}
    with pytest.raises(KilnError, match="Voodoo"):
        parse_gpus("H100,Voodoo")


@given(MACHINES)
def test_a_triton_that_has_dropped_a_gpu_is_named(machine):
    for name, verdict in verdicts(machine).items():
        is_dropped = min(machine.gpus) < 80 and release(MATRIX.variant(name).stack.triton) >= (3, 3)
        assert ("no longer supports" in verdict.reason) == (verdict.works and is_dropped)


def test_drivers_by_version():
    texts = ["470.161.03", "535", "550.54.15", "12.4", "580.65.06"]
    assert [parse_driver(text) for text in texts] == [(11, 4), (12, 2), (12, 4), (12, 4), (13, 0)]


@given(st.text(max_size=12))
def test_any_text_is_read_or_refused_with_a_fix(text):
    for parse in (parse_gpu, parse_driver):
        try:
            assert parse(text)
        except KilnError as error:
            assert error.fix


@pytest.mark.parametrize(
    ("driver", "gpu", "best", "other", "why"),
    [
        ("470", 80, "cu118", "cu121", "needs driver 525"),
        ("550", 80, "cu128", "cu130", "needs driver 580"),
        ("580", 70, "cu124", "cu130", "not built for sm_70"),
        ("580", 70, "cu124", "cu128", "no longer supports sm_70"),
        ("580", 90, "cu130", "cu132", "not yet certified"),
        ("570", 90, "cu126", "cu128", "would not with driver 580"),
        ("570", 120, "cu128", "cu126", "not built for sm_120"),
        ("520", 90, None, "cu118", "does not know sm_90a; Triton's is CUDA 12.4, whose code"),
        ("580", 60, None, "cu118", "needs sm_70"),
    ],
)
def test_known_picks(driver, gpu, best, other, why):
    found = verdicts(Machine(parse_driver(driver), (gpu,)))
    assert next((name for name, verdict in found.items() if verdict.works), None) == best
    assert why in found[other].reason


@given(MACHINES)
def test_what_works_claims_the_gpus_and_a_newer_driver_never_hurts(machine):
    newest = verdicts(machine._replace(cuda=max(releases.DRIVERS)))
    for name in (name for name, verdict in verdicts(machine).items() if verdict.works):
        stack = MATRIX.variant(name).stack
        assert set(machine.gpus) <= set(stack.gpus)
        assert release(stack.cuda)[0] <= machine.cuda[0]
        assert newest[name].works


@given(MACHINES)
def test_the_variant_that_an_image_advises_is_in_the_matrix_and_works(machine):
    advised, found = releases.advised_variant(machine.gpus, machine.cuda), verdicts(machine)
    assert found[advised].works if advised else not any(v.works for v in found.values())


@pytest.mark.parametrize(
    ("driver", "gpus", "is_faulty"),
    [
        *(("570", (90,), True), ("570", (100,), True), ("580", (70, 90), True)),
        *(("580", (90,), False), ("570", (80,), False), ("570", (120,), False)),
    ],
)
def test_the_fault_of_cu128s_ptxas_is_named_where_a_job_would_meet_it(driver, gpus, is_faulty):
    verdict = verdicts(Machine(parse_driver(driver), gpus))["cu128"]
    assert (
        ("integer-max" in verdict.miscompiles) == ("(integer-max)" in verdict.reason) == is_faulty
    )


@given(MACHINES)
def test_a_faulty_ptxas_is_best_only_where_nothing_else_works(machine):
    working = [verdict for verdict in verdicts(machine).values() if verdict.works]
    faulty = ["integer-max" in verdict.miscompiles for verdict in working]
    assert faulty == sorted(faulty)
    assert {verdict.variant for verdict, has in zip(working, faulty, strict=True) if has} <= {
        "cu128"
    }


@pytest.mark.parametrize(
    ("older", "best"),
    [
        ({"a": "absent", "b": "absent", "c": "avoided"}, "cu126"),
        ({"a": "absent", "b": "absent", "c": "present"}, "cu128"),  # fewer, but another
        ({"a": "not-run", "b": "not-run", "c": "absent"}, "cu128"),
    ],
)
def test_an_older_torch_wins_only_if_it_is_right_wherever_the_newer_is_and_more(older, best):
    newer = {"a": "present", "b": "present", "c": "absent"}
    records = {"cu128": CertificateSummary(False, newer), "cu126": CertificateSummary(False, older)}
    found = rank_variants(MATRIX.variants.values(), Machine((12, 4), (80,)), records)
    assert found[0].variant == best
    assert [each.miscompiles for each in found if each.variant == "cu128"] == [["a", "b"]]


def test_a_variant_that_has_a_certificate_comes_before_a_newer_one_that_has_none():
    def best(records):
        return rank_variants(MATRIX.variants.values(), Machine((13, 2), (90,)), records)[0].variant

    assert best({}) == "cu132"
    assert best({"cu130": CertificateSummary(certified=False)}) == "cu130"


def test_this_machine_is_read_through_nvidia_smi_even_an_old_one(tmp_path):
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\ncase $1 in *driver*) echo 470.82.01;; *name) echo Tesla T4;; *) exit 2;; esac"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    done = torchkiln_in_process("pick", "--json", env={"PATH": str(tmp_path)})
    assert (done.returncode, json.loads(done.stdout)["best"]) == (0, "cu118")
    done = torchkiln_in_process("pick", "--gpu", "H100", env={"PATH": str(tmp_path)})
    assert (done.returncode, done.stdout.split()[:3]) == (1, ["none", "suits", "sm_90"])

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, certificate_like, fixture_certificate, torchkiln_in_process

from torchkiln.report.regressions import regressions
from torchkiln.report.render import render
from torchkiln.report.summary import summarise
from torchkiln_core.certify.certificate import Certificate

ALL = sorted((ROOT / "certificates").iterdir())
RELEASED = ROOT / "tests/unit/released"


def test_the_page_is_self_contained_and_has_every_run_chart_and_scenario(tmp_path):
    assert torchkiln_in_process("report", *ALL, "--out", tmp_path / "r.html").returncode == 0
    page = (tmp_path / "r.html").read_text()
    assert not re.search(r"<script|src=|href=|url\(", page)
    assert all(f"<th>{path.name}</th>" in page for path in ALL)
    assert page.count('class="chart"') == len(ALL)
    assert "<th>read-only-home</th>" in page


def test_failures_come_first_and_their_text_stays_text(tmp_path):
    path = fixture_certificate(tmp_path / "c.json", failed="ddp")
    path.write_text(
        path.read_text().replace("a fixture's failure", "<script>a</script> | [b](c)\\n# d")
    )
    summary = summarise([ALL[0], path])
    page, text = render(summary, html=True), render(summary, html=False)
    assert "<script" not in page
    assert page.index("&lt;script") < page.index("At a glance")
    assert r"| ddp | \<script\>a\</script\> \| \[b\](c) # d |" in text.partition("### Runs")[0]


def with_step(ratio):
    certificate = certificate_like()
    [figures] = [check["figures"] for check in certificate["checks"] if check["id"] == "gpt-train"]
    figures["compiled_ms"] = {"q1": 9.9 * ratio, "median": 10 * ratio, "q3": 10.1 * ratio}
    return Certificate.from_json(certificate)


@given(st.floats(0.1, 1.09) | st.floats(1.11, 10))
def test_a_step_has_regressed_once_it_is_a_tenth_slower_on_the_same_gpu(ratio):
    new = with_step(ratio)
    expected = ["gpt-train"] if ratio > 1.1 else []
    assert [each.check for each in regressions(with_step(1), new)] == expected
    new.gpus[0]["name"] = "another"
    assert regressions(with_step(1), new) == []


def test_timings_of_another_version_of_a_workload_are_not_compared():
    new = with_step(5)
    new.checks_by_id["gpt-train"].figures["version"] = 2
    assert regressions(with_step(1), new) == []


@pytest.mark.parametrize("order", [1, -1])
def test_two_certificates_show_what_regressed_in_whichever_order_they_are_named(tmp_path, order):
    def compared(*paths):
        return torchkiln_in_process(
            "report", *paths[::order], "--format=markdown", "--fail-on-regression"
        )

    old = fixture_certificate(tmp_path / "old.json", created="2001-01-01T12:00:00+05:00")
    new = fixture_certificate(tmp_path / "new.json", created="2001-01-01T11:00:00Z", failed="ddp")
    done = compared(old, new)
    assert (done.returncode, "**ddp**: passed before, fails now" in done.stdout) == (1, True)
    assert compared(new, fixture_certificate(tmp_path / "mended.json")).returncode == 0


def test_a_miscompile_that_appears_is_a_regression():
    new = certificate_like()
    [entry] = [each for each in new["miscompiles"] if each["id"] == "integer-max"]
    entry["status"] = "present"
    pair = map(Certificate.from_json, (certificate_like(), new))
    assert regressions(*pair) == [("integer-max", "avoided before, present now")]


def test_the_miscompiles_are_shown_by_variant_beside_a_certificate_without_them():
    summary = summarise([ROOT / "certificates/cu128", *RELEASED.glob("*.json")])
    text = render(summary, html=False)
    assert "| miscompile | cu130 | cu128 | cu126 |" in text
    assert "| integer-max |  | not-run |  |" in text
    assert "cu128: expect integer-max on sm_90, sm_100 with drivers 525 to 579." in text
    assert ">not-run †</td>" in render(summary, html=True)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("{", "is not JSON"),
        ("[]", "is no certificate"),
        ('{"schema": 2}', "Upgrade torchkiln"),
        (json.dumps(certificate_like(failed="ddp") | {"passed": True}), "don't bear out"),
        (json.dumps(certificate_like()).replace('"median"', '"mean"'), "is no certificate"),
        (json.dumps(certificate_like(created="yesterday")), "is no date"),
    ],
    ids=["cut", "list", "later", "edited", "figures", "date"],
)
def test_what_is_no_certificate_is_named_and_the_old_page_stays(tmp_path, text, says):
    (tmp_path / "c.json").write_text(text)
    (tmp_path / "r.html").write_text("old")
    done = torchkiln_in_process("report", tmp_path / "c.json", "--out", tmp_path / "r.html")
    assert (done.returncode, says in done.stderr, (tmp_path / "r.html").read_text()) == (
        2,
        True,
        "old",
    )

"""The reference's page on certificates is generated from their schema, which must be whole."""

import json

import pytest
from support import ROOT, SCHEMA

CERTIFICATES = sorted(ROOT.glob("certificates/**/certificate.json"))


def described_fields(node):
    if isinstance(node, dict):
        yield from node.get("properties", ())
        for child in node.values():
            yield from described_fields(child)


@pytest.mark.parametrize("path", CERTIFICATES, ids=lambda path: path.parent.name)
def test_the_schema_describes_every_field_that_a_real_run_wrote(path):
    body = json.loads(path.read_text())
    # The figures of `unpatched` are named after its workloads.
    figures = [check["figures"] for check in body["checks"] if check["id"] != "unpatched"]
    written = set().union(body, *body["checks"], *figures, *body["miscompiles"])
    assert written - set(described_fields(SCHEMA)) == set()

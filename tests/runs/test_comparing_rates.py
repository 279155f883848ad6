"""`diff` on recipes that have a rate and no concurrency."""


def test_a_changed_rate_and_slo_are_named(cli, scripted):
    a = scripted(name="a", load={"rate": 2}, slo={"ttft_ms": 100})
    b = scripted(name="b", load={"rate": 3}, slo={"ttft_ms": 200})
    changes = cli("diff", "recipes", a, b, "--json").json["changes"]

    assert {change["path"] for change in changes} == {"load.rate", "slo.ttft_ms"}

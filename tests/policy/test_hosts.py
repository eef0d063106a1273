"""Host rules. Nothing here touches the network."""

from ipaddress import IPv6Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxer.errors import InputError
from sandboxer.policy.hosts import HostRules, canonical_host, is_public, normalize_rule, risk_of, rule_for

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
labels = st.text("abcz", min_size=1, max_size=4)
names = st.lists(labels, min_size=1, max_size=3).map(lambda parts: ".".join([*parts, "test"]))
ports = st.integers(1, 65535)


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        (" API.Example.com. ", "api.example.com"),
        ("*.Example.com:08443", "*.example.com:8443"),
        ("my_host", "my_host"),
        ("::1", "[::1]"),
        ("[2001:DB8:0::1]:80", "[2001:db8::1]:80"),
        ("[::ffff:10.0.0.1]:80", "10.0.0.1:80"),
    ],
)
def test_a_rule_has_one_canonical_form(written, canonical):
    assert normalize_rule(written) == canonical


@pytest.mark.parametrize(
    "rule",
    [
        *(
            "",
            ".",
            "a..b",
            "-a.test",
            "a b.test",
            "a.test\0.b.test",
            "a\n.test",
            "a%2e.test",
            "a" * 64 + ".test",
        ),
        *("https://a.test", "a.test/path", "10.0.0.0/8", "user@a.test"),
        *("a.test:", "a.test:0", "a.test:65536", "a.test:http", "a.test:\u0664\u0664\u0663"),
        *("*", "*:443", "*.com", "*.co.uk", "*a.test", "a.*.test", "*.*.a.test", "*.10.0.0.1", "*.0.1"),
        *("bücher.test", "\u212a.test", "[a.test]", "[10.0.0.1]", "[fe80::1%eth0]", "fe80::1%eth0"),
        *("2130706433", "0x7f.1", "0x7f000001", "0177.0.0.1", "127.1", "0.0.0.0", "[::]", "224.0.0.1"),
    ],
)
def test_a_bad_rule_is_refused_with_a_fix(rule):
    with pytest.raises(InputError) as error:
        normalize_rule(rule)
    assert error.value.fix
    assert str(error.value).isprintable()


def test_the_password_in_a_url_is_not_repeated():
    with pytest.raises(InputError) as error:
        normalize_rule("https://me:hunter2@a.test")
    assert "hunter2" not in str(error.value)


def test_a_final_line_break_does_not_pass_for_a_name():
    with pytest.raises(InputError):
        canonical_host("a.test\n")


def test_a_rule_with_no_port_means_443():
    rules = HostRules(("a.test",))
    assert [port for port in (22, 80, 443, 8443) if rules.allows_name("a.test", port)] == [443]


def test_localhost_means_both_loopback_addresses_on_that_port():
    rules = HostRules(("localhost:8080",))
    assert all(rules.allows_name(host, 8080) for host in ("localhost", "127.0.0.1", "::1"))
    assert not rules.allows_name("localhost", 8081)
    assert not rules.allows_name("127.0.0.2", 8080)


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "10.1.2.3", "100.64.0.1", "127.0.0.2", "168.63.129.16", "169.254.169.254", "172.31.0.1"),
        *("192.0.0.192", "192.168.1.1", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "fd00:ec2::254", "fe80::1", "fec0::1", "ff0e::1"),
        *("::ffff:10.0.0.1", "::8.8.8.8", "64:ff9b::808:808", "2002:808:808::", "2001::1", "not-an-address"),
    ],
)
def test_an_allowed_name_may_not_lead_to_a_special_address(address):
    assert not HostRules(("a.test",)).allows_address(address, 443)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "::ffff:8.8.8.8"])
def test_an_allowed_name_may_lead_to_a_public_address(address):
    assert HostRules(("a.test",)).allows_address(address, 443)


def test_a_private_address_is_allowed_only_as_named():
    rules = HostRules(("10.0.0.5:8443",))
    assert rules.allows_address("10.0.0.5", 8443)
    assert not rules.allows_address("10.0.0.5", 443)
    assert not rules.allows_address("10.0.0.6", 8443)


@pytest.mark.parametrize(
    ("rule", "word"),
    [
        ("api.github.com", "code host"),
        ("b.s3.amazonaws.com", "object store"),
        ("*.googleapis.com", "object store"),
        ("*.example.com", "every name"),
        ("169.254.169.254:80", "credentials"),
        ("localhost:80", "this machine"),
        ("10.0.0.5", "private network"),
    ],
)
def test_a_risky_rule_has_a_warning(rule, word):
    assert word in risk_of(rule)


@pytest.mark.parametrize("rule", ["api.example.com", "notgithub.com", "8.8.8.8"])
def test_a_narrow_rule_has_no_warning(rule):
    assert risk_of(rule) is None


@quick
@given(names | st.ip_addresses().map(str), ports)
def test_an_empty_list_allows_nothing(host, port):
    assert not HostRules(()).allows_name(host, port)


@quick
@given(names, labels)
def test_a_wildcard_matches_whole_labels_below_its_domain(domain, label):
    rules = HostRules((f"*.{domain}",))
    assert rules.allows_name(f"{label}.{domain}", 443)
    assert rules.allows_name(f"{label}.{label}.{domain}", 443)
    assert not any(rules.allows_name(host, 443) for host in (domain, label + domain, f"{domain}.{label}"))


@quick
@given(names | st.ip_addresses(network="fd00::/8").map(str), ports | st.just(443), names)
def test_the_proposed_rule_allows_that_connection_alone(host, port, other):
    rules = HostRules((rule_for(host, port),))
    assert rules.allows_name(host, port)
    assert not rules.allows_name(host, port % 65535 + 1)
    assert rules.allows_name(other, port) == (other == host)


@quick
@given(st.text("aF01x.:*[]-_ \n%") | names.map(str.upper))
def test_any_text_is_refused_or_becomes_a_stable_rule(text):
    try:
        rule = normalize_rule(text)
    except InputError:
        return
    assert normalize_rule(rule) == rule


@quick
@given(st.ip_addresses(v=4))
def test_wrapping_an_address_never_makes_it_public(address):
    assert is_public(f"::ffff:{address}") == is_public(str(address))
    for wrapped in (f"::{address}", f"64:ff9b::{address}", IPv6Address(0x2002 << 112 | int(address) << 80)):
        assert not is_public(str(wrapped))

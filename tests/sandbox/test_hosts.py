"""Judging hosts and addresses. Nothing here connects or resolves."""

from ipaddress import ip_address

import pytest

from gateway.model.hosts import Scope, admits, parse, scope_of

SCOPES = {
    Scope.PUBLIC: "93.184.216.34 2606:4700::1 ::ffff:8.8.8.8",
    Scope.LOOPBACK: "127.0.0.1 127.8.9.1 0.0.0.0 :: ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::",
    Scope.LINK_LOCAL: "169.254.169.254 fe80::1 ::ffff:169.254.169.254 fd00:ec2::254 100.100.100.200",
    Scope.PRIVATE: "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 fec0::1 224.0.0.1 255.255.255.255 198.18.0.1",
}


@pytest.mark.parametrize(("address", "scope"), [(one, scope) for scope, all in SCOPES.items() for one in all.split()])
def test_the_scope_of_an_address(address, scope):
    assert scope_of(ip_address(address)) is scope


@pytest.mark.parametrize(
    ("entry", "target", "address", "is_admitted"),
    [
        ("other.example", "allowed.example:443", "93.184.216.34", True),
        ("other.example", "allowed.example:443", "10.0.0.1", False),
        ("*", "a.example:443", "10.0.0.1", False),
        ("*.corp.example", "git.corp.example:443", "10.0.0.1", False),
        ("git.corp.example", "git.corp.example:443", "10.0.0.1", True),
        ("git.corp.example:22", "git.corp.example:443", "10.0.0.1", False),
        ("git.corp.example", "git.corp.example:443", "127.0.0.1", False),
        ("git.corp.example", "git.corp.example:443", "169.254.169.254", False),
        ("10.0.0.1", "a.example:443", "10.0.0.1", True),
        ("127.0.0.1:5432", "a.example:5432", "::ffff:127.0.0.1", True),
        ("127.0.0.1:5432", "127.0.0.1:8090", "127.0.0.1", False),
        ("127.0.0.1", "0.0.0.0:80", "0.0.0.0", False),
        ("localhost:3000", "localhost:3000", "::1", True),
        ("169.254.169.254:80", "169.254.169.254:80", "169.254.169.254", True),
    ],
)
def test_only_an_explicit_entry_admits_an_address_that_is_not_public(entry, target, address, is_admitted):
    assert admits([parse(entry)], parse(target), ip_address(address)) is is_admitted


@pytest.mark.parametrize(
    ("entry", "target", "is_covered"),
    [
        ("PyPI.org.", "pypi.org:443", True),
        ("pypi.org:443", "pypi.org:80", False),
        ("pypi.org", "notpypi.org:443", False),
        ("pypi.org", "pypi.org.evil.example:443", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com:443", False),
        ("[::1]:80", "[0:0::1]:80", True),
    ],
)
def test_what_an_entry_covers(entry, target, is_covered):
    assert parse(entry).covers(parse(target)) is is_covered


@pytest.mark.parametrize(
    "text",
    ["", "https://pypi.org", "pypi.org/simple", "a b", "a:0", "a:65536", "a@b", "::1", "[1:2]", "b\xfccher.de", "a\n"],
)
def test_what_is_no_host(text):
    assert parse(text) is None

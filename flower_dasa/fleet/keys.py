"""A fleet's keys and certificates. Those that earlier bundles hold are kept for as long as they are right."""

import ipaddress
from collections.abc import Callable
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from flower_dasa.errors import InputError
from flower_dasa.fleet.description import ip
from flower_dasa.gossip import tls

KEY, CERTIFICATE, TRUSTED = "own.key", "own.pem", "trusted.pem"
AUTHORITY_KEY, AUTHORITY = "authority.key", "authority.pem"
NODE_KEY, SUPERLINK = "supernode.key", "superlink.pem"

Pair = tuple[bytes, bytes]
"""A certificate and its key."""


def authority(folder: Path, renew: bool) -> Pair:
    certificate, key = _read(folder / AUTHORITY), _read(folder / AUTHORITY_KEY)
    kept = not renew and not fault(tls.Credentials(certificate, certificate, key))
    return (certificate, key) if kept else tls.make_authority()


def party(folder: Path, name: str, signer: Pair | None) -> Pair:
    """Self-signed, without a `signer`."""
    key, certificate = _key(folder / KEY), _read(folder / CERTIFICATE)
    held = tls.Credentials(signer[0] if signer else certificate, certificate, key)
    if fault(held) or tls.name_of(certificate) != name:
        certificate = tls.issue(name, key, *signer) if signer else tls.self_signed(name, key)
    return certificate, key


def superlink(folder: Path, host: str) -> Pair:
    """Self-signed, for devices to pin. Flower checks host names, and also calls itself on loopback."""
    key, certificate = _key(folder / KEY), _read(folder / CERTIFICATE)
    number = ip(host)
    loopback = [x509.IPAddress(ipaddress.ip_address(own)) for own in ("127.0.0.1", "::1")]
    names = [x509.IPAddress(number) if number else x509.DNSName(host), *loopback]
    if not fault(tls.Credentials(certificate, certificate, key)):
        extensions = x509.load_pem_x509_certificate(certificate).extensions
        if x509.SubjectAlternativeName(names) in [extension.value for extension in extensions]:
            return certificate, key
    return tls.self_signed("superlink", key, names), key


def supernode(folder: Path) -> Pair:
    """The (public, private) key with which a SuperNode signs in, in the OpenSSH form that Flower reads."""
    path, encoding = folder / NODE_KEY, serialization.Encoding
    private = _read(path) or tls.private_key(tls.make_key()).private_bytes(
        encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = _parsed(path, private, serialization.load_ssh_private_key).public_key()
    return public.public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH), private


def fault(credentials: tls.Credentials) -> str:
    """Why those who trust the same certificates would refuse these credentials; empty if they would not."""
    try:
        tls.check(credentials)
    except InputError as error:
        return str(error)
    own = x509.load_pem_x509_certificate(credentials.certificate)
    for issuer in x509.load_pem_x509_certificates(credentials.trusted):
        try:
            own.verify_directly_issued_by(issuer)
        except (ValueError, TypeError, InvalidSignature):
            continue
        return ""
    return "tls: the certificate was not signed by tls.authority"


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _key(path: Path) -> bytes:
    key = _read(path) or tls.make_key()
    _parsed(path, key, serialization.load_pem_private_key)
    return key


def _parsed(path: Path, key: bytes, load: Callable[[bytes, None], object]) -> ec.EllipticCurvePrivateKey:
    try:
        if isinstance(parsed := load(key, None), ec.EllipticCurvePrivateKey):
            return parsed
    except (ValueError, TypeError):
        pass
    raise InputError(f"{path} is damaged: remove it, and a new key is made")

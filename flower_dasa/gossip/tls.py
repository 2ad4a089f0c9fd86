"""Keys and certificates for mutual TLS. A certificate names one party, and can sign no other."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from flower_dasa.errors import InputError

# A Pi has no real-time clock, so validity cannot rest on one. To shut a key out, issue a new authority.
_VALID_FROM = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_VALID_UNTIL = datetime.datetime(9999, 12, 31, tzinfo=datetime.timezone.utc)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Credentials:
    """All in PEM."""

    trusted: bytes
    """The fleet's authority, or the peers' own self-signed certificates."""
    certificate: bytes
    key: bytes = field(repr=False)


def agent_name(agent: int) -> str:
    return f"agent-{agent}"


def make_key() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def make_authority() -> tuple[bytes, bytes]:
    """A new fleet's (certificate, key)."""
    key = make_key()
    subject = _subject(f"flower-dasa authority {x509.random_serial_number():x}"[:48])
    return _sign(subject, key, subject, key, []), key


def issue(name: str, key: bytes, authority_certificate: bytes, authority_key: bytes) -> bytes:
    issuer = x509.load_pem_x509_certificate(authority_certificate).subject
    return _sign(_subject(name), key, issuer, authority_key, [x509.DNSName(name)])


def self_signed(name: str, key: bytes, hosts: Sequence[x509.GeneralName] = ()) -> bytes:
    """With `hosts`, it is valid for those in place of `name`."""
    return _sign(_subject(name), key, _subject(name), key, hosts or [x509.DNSName(name)])


def name_of(certificate: bytes) -> str:
    """The one party that a certificate names. One that could stand for any other is refused."""
    try:
        (parsed,) = x509.load_pem_x509_certificates(certificate)
        (name,) = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        signs_others = parsed.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except (ValueError, x509.ExtensionNotFound) as error:
        raise InputError(f"not one PEM certificate with one name and basic constraints: {error}") from error
    if signs_others:
        raise InputError("an authority's certificate was given where an agent's is needed")
    return str(name.value)


def check(credentials: Credentials) -> None:
    """Raises InputError unless the three parts are PEM, and the key is the certificate's."""
    try:
        x509.load_pem_x509_certificates(credentials.trusted)
        certified = x509.load_pem_x509_certificate(credentials.certificate).public_key()
        held = serialization.load_pem_private_key(credentials.key, None).public_key()
    except (ValueError, TypeError) as error:
        raise InputError(
            f"tls: the authority, certificate and key must be unencrypted PEM: {error}"
        ) from error
    if certified != held:
        raise InputError("tls: the key does not belong to the certificate")


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def private_key(key: bytes) -> ec.EllipticCurvePrivateKey:
    loaded = serialization.load_pem_private_key(key, None)
    if not isinstance(loaded, ec.EllipticCurvePrivateKey):
        raise InputError("tls: expected an elliptic-curve key")
    return loaded


def _sign(
    subject: x509.Name, key: bytes, issuer: x509.Name, issuer_key: bytes, names: Sequence[x509.GeneralName]
) -> bytes:
    """With no `names`, an authority's certificate."""
    builder = x509.CertificateBuilder(
        issuer, subject, private_key(key).public_key(), x509.random_serial_number(), None, None
    )
    builder = builder.not_valid_before(_VALID_FROM).not_valid_after(_VALID_UNTIL)
    builder = builder.add_extension(x509.BasicConstraints(ca=not names, path_length=None), critical=True)
    if names:
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    return builder.sign(private_key(issuer_key), hashes.SHA256()).public_bytes(_PEM)

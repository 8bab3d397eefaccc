"""Mutual TLS, for gRPC, for the HTTP server and towards the other prover."""

import ssl
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from cuzk.errors import InputError
from cuzk.settings import Settings


class Certificates(NamedTuple):
    """What the files of one end of a connection held when they were read and checked."""

    chain: bytes
    key: bytes
    authority: bytes
    context: ssl.SSLContext


def check_tls(settings: Settings) -> None:
    given = [
        settings.tls_cert,
        settings.tls_key,
        settings.tls_client_ca or settings.other_prover_ca,
    ]
    if any(given) and not all(given):
        raise InputError(
            "tls_cert and tls_key go together, and with tls_client_ca or other_prover_ca"
        )


def read_certificates(settings: Settings, authority: str) -> Certificates:
    """Read cuzk's own certificate and key, and the file that the setting `authority` names."""
    check_tls(settings)
    chain, key, trusted = (_read(settings, name) for name in ("tls_cert", "tls_key", authority))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    # A resumed session would outlast the removal of its authority.
    context.num_tickets, context.options = 0, context.options | ssl.OP_NO_TICKET
    try:
        # Without a password, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(str(settings.tls_cert), str(settings.tls_key), password="")
    except ssl.SSLError as error:
        raise InputError(
            f"tls_cert and tls_key, {settings.tls_cert} and {settings.tls_key}, are not a "
            f"certificate and its unencrypted key, both in PEM: {error.reason or error}"
        ) from None
    try:
        context.load_verify_locations(path := getattr(settings, authority))
    except ssl.SSLError:
        raise InputError(f"{authority}: {path} holds no certificate in PEM") from None
    return Certificates(chain, key, trusted, context)


class ServerTls:
    """Each new connection gets the `certificates` of that moment, so they can be replaced."""

    def __init__(self, settings: Settings) -> None:
        self.certificates = read_certificates(settings, "tls_client_ca")

    def for_grpc(self) -> Any:
        def configuration() -> Any:
            chain, key, authority, _ = self.certificates
            return grpc.ssl_server_certificate_configuration([(key, chain)], authority)

        return grpc.dynamic_ssl_server_credentials(configuration(), configuration, True)

    def for_http(self) -> ssl.SSLContext:
        def use_the_latest(connection: Any, *_: object) -> None:
            connection.context = self.certificates.context

        context = self.certificates.context
        context.sni_callback = use_the_latest
        return context


def towards_other_prover(settings: Settings) -> Any:
    """Return gRPC's credentials, or None if the other prover is reached in plain text."""
    if not settings.other_prover_ca:
        return None
    chain, key, authority, _ = read_certificates(settings, "other_prover_ca")
    return grpc.ssl_channel_credentials(authority, key, chain)


def _read(settings: Settings, name: str) -> bytes:
    path: Path = getattr(settings, name)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{name}: cannot read {path}: {error.strerror}") from None

"""A server's certificate and key."""

import ssl
from pathlib import Path
from typing import NoReturn

from emberlog_common.errors import EmberlogError
from emberlog_common.http.serving import Serving


def server_context(serving: Serving) -> ssl.SSLContext | None:
    certificate, key = serving.tls_cert, serving.tls_key or serving.tls_cert
    if not (certificate and key):
        if key:
            raise EmberlogError("a TLS key needs its certificate: give --tls-cert too")
        return None

    def refuse_to_prompt() -> NoReturn:
        raise EmberlogError(f"the TLS key in {key} is encrypted: give one that is not, in a private file")

    for path in (certificate, key):
        try:
            Path(path).open("rb").close()
        except OSError as error:
            raise EmberlogError(f"cannot read {path} for TLS: {error.strerror}") from None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(certificate, key, refuse_to_prompt)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise EmberlogError(f"the key in {key} does not belong to the certificate in {certificate}") from None
        files = certificate if key == certificate else f"{certificate} and {key}"
        problem = error.reason.lower().replace("_", " ") if error.reason else "expected a PEM certificate and its key"
        raise EmberlogError(f"cannot serve TLS with {files}: {problem}") from None
    return context


def certified_names(serving: Serving) -> list[str]:
    """Whoever made the certificate meant clients to use these."""
    if not serving.tls_cert:
        return []
    from cryptography import x509

    try:
        extensions = x509.load_pem_x509_certificate(Path(serving.tls_cert).read_bytes()).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value.get_values_for_type(x509.DNSName)
    except (ValueError, x509.ExtensionNotFound):
        return []
    return [name for name in names if "*" not in name]

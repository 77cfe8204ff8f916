"""The TLS context that every client starts from."""

import os
import ssl


def tls_context(ca_file: str | os.PathLike[str] | None = None, *, ca_pem: str | None = None) -> ssl.SSLContext:
    """Returns a client's context that trusts the given authorities, or else the system's.

    From 3.13, Python's own default refuses the authority that a plain `openssl req -x509` makes. This takes it, as Java
    and librdkafka do.

    >>> tls_context().check_hostname
    True

    Args:
        ca_file: A PEM file of the authorities' certificates.
        ca_pem: The text of such a file.
    """
    context = ssl.create_default_context(cafile=ca_file, cadata=ca_pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context

"""Certificate and key files, read in the forms that users save them in."""

import json
import ssl
import tempfile
from pathlib import Path

from agenttrace_export.model.text import printable

# A DER certificate begins with the tag of a sequence, and a length of two bytes.
_DER_START = b"\x30\x82"


def read_pem(path: str) -> bytes:
    """A file as plain PEM, which is all that gRPC reads."""
    data = Path(path).read_bytes()
    if data.startswith(_DER_START):
        return ssl.DER_cert_to_PEM_cert(data).encode()
    return data.decode(json.detect_encoding(data), "ignore").encode("ascii", "ignore")


def tls_context(ca_file: str | None, client_cert: str | None, client_key: str | None) -> ssl.SSLContext:
    """Raises `ValueError`, with the file's name, for one that cannot be used."""
    try:
        # An empty text would mean the system's authorities.
        context = ssl.create_default_context(cadata=ca_file and (read_pem(ca_file).decode() or "\n"))
    except ssl.SSLError:
        raise ValueError(f"--ca-file: {printable(str(ca_file))} holds no PEM or DER certificate") from None
    if client_key and not client_cert:
        raise ValueError("a client key needs --client-cert, or OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE")
    if client_cert:
        _load_identity(context, client_cert, client_key or client_cert)
    return context


def _load_identity(context: ssl.SSLContext, certificate: str, key: str) -> None:
    def refuse_password() -> str:
        raise ValueError(f"--client-key: {printable(key)} is encrypted; decrypt it with `openssl pkey`")

    try:
        if all(read_pem(path) == Path(path).read_bytes() for path in (certificate, key)):
            context.load_cert_chain(certificate, key, refuse_password)
        else:
            # Python loads a key only from a file.
            with tempfile.TemporaryDirectory() as private:
                both = Path(private, "client.pem")
                both.write_bytes(read_pem(key) + b"\n" + read_pem(certificate))
                context.load_cert_chain(both, password=refuse_password)
    except ssl.SSLError:
        raise ValueError(
            f"--client-cert must be a PEM or DER certificate, and --client-key its key as PEM, but "
            f"{printable(certificate)} and {printable(key)} are not; `openssl pkey` converts a key"
        ) from None

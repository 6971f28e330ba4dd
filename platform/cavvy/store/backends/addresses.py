"""The addresses of a database and an artifact store, and how to show them without passwords."""

import re
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from cavvy.errors import InputError
from cavvy.store.artifacts import Artifact


def read_database(text: str, where: str) -> sa.URL:
    """No error repeats `text`, because a malformed URL may have its password anywhere."""
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(f"{where} is not a database URL.") from None
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return url.set(database=str(Path(url.database).expanduser().resolve()))
    if url.drivername not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise InputError(f"{where} should look like postgresql://USER@HOST/NAME or sqlite:///FILE.")
    if "@" in f"{url.host}{url.database}" or ("@" in text.rpartition("?")[2] and not url.host):
        raise InputError(f"{where} has an @ too many. In a password, write it as %40.")
    return url.set(drivername="postgresql+psycopg")


def read_artifacts(text: str, where: str) -> Artifact:
    if "://" not in text:
        return Artifact(str(Path(text).expanduser().resolve()))
    if re.match(r"s3a?://.*@", text):
        raise InputError(
            f"{where} should look like s3://BUCKET/FOLDER. The keys go in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        )
    return Artifact(text.rstrip("/"))


def shown(url: sa.URL) -> str:
    """Without the password, and with only the part of the query that is about encryption."""
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    query = {key: own for key, own in url.query.items() if key in ("sslmode", "sslrootcert")}
    place = url.host, url.port, url.database
    return str(sa.URL.create("postgresql", url.username, None, *place, query))


def scrubbed(message: object, url: sa.URL) -> str:
    """A driver's message as one line, with any password of `url` masked."""
    text = " ".join(str(message).split())
    queried = [v for key, own in url.normalized_query.items() if "password" in key for v in own]
    for secret in filter(None, [url.password, *queried]):
        text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return text

import idna


def to_ascii(host: str) -> bytes:
    return idna.encode(host)

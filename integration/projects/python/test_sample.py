from sample import to_ascii


def test_uses_a_dependency() -> None:
    assert to_ascii("café.example") == b"xn--caf-dma.example"

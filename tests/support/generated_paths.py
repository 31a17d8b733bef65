"""Generated remote paths and URLs, made of the pieces on which parsers differ."""

import random

_PLAIN = ["docs", "guide", "a", "b.md", "é", "/", "/", "/", "/"]
_ODD = [
    *("..", ".", "%2e", "%2E%2e", "%252e", "%2f", "%5c", "%25", "%", "2e", "%c0%ae", "%00", "%09", "%20", "%3f", "\\"),
    *(
        "?",
        "#",
        ";",
        ":",
        "@",
        "~",
        " ",
        "\t",
        "\n",
        "\r",
        "\0",
        "\uff0e",
        "\uff0f",
        "\u2025",
        "\u200b",
        "\ufeff",
        "c:",
    ),
]
_STARTS = ["https://"] * 8 + ["http://", "HTTPS://", "https:", "https:/", "https:///", "https:\\\\", "//", " https://"]
_HOSTS = ["docs.example.com"] * 6 + ["a.example.org"] * 3 + ["example.org", "evil.test", "192.0.2.1", "0xc0.0.2.1"]
_HOST_PIECES = [
    *(
        "@",
        "\\@",
        "#@",
        "?@",
        ".",
        "\u3002",
        "%2e",
        ":443",
        ":444",
        ":",
        "\t",
        "\u00ad",
        "ß",
        "\u2100",
        "\uff0f",
        "[",
        "]",
    ),
    *("evil.test", ".example.org", "docs.example.com", "A", ";", "%2f", "\uff20"),
]


def _path(chance):
    return "".join(chance.choice(_ODD if chance.random() < 0.35 else _PLAIN) for _ in range(chance.randrange(7)))


def paths(count):
    chance = random.Random(0)
    return [chance.choice(["", "docs", "docs/", "docs/"]) + _path(chance) for _ in range(count)]


def urls(count):
    chance = random.Random(0)

    def url():
        host = [chance.choice(_HOSTS), *chance.choices(_HOST_PIECES, k=chance.choice([0, 0, 0, 1, 2, 3]))]
        chance.shuffle(host)
        return (
            chance.choice(_STARTS)
            + "".join(host)
            + chance.choice(["/", "/guide", "/guide/", "/guide/"])
            + _path(chance)
        )

    return [url() for _ in range(count)]

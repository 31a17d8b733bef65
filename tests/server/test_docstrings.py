import pytest

from mcp_secure_params.server.docstrings import take_entries

STYLES = {
    "google": (
        "Run.\n\nArgs:\n    tenant (str): Whose\n        database.\n    sql: What.\n\nReturns:\n    Rows.",
        "Run.\n\nArgs:\n    sql: What.\n\nReturns:\n    Rows.",
    ),
    "google, alone": ("Run.\n\nArgs:\n    tenant:\n        Whose\n\n        database.\n", "Run."),
    "google, alone, then more": (
        "Run.\n\nArgs:\n    tenant: Whose database.\n\nReturns:\n    Rows.",
        "Run.\n\nReturns:\n    Rows.",
    ),
    "numpy": (
        "Run.\n\nParameters\n----------\ntenant : str\n    Whose database.\nsql : str\n    What.",
        "Run.\n\nParameters\n----------\nsql : str\n    What.",
    ),
    "numpy, alone": (
        "Run.\n\nParameters\n----------\ntenant\n    Whose database.\n\nReturns\n-------\nRows.",
        "Run.\n\nReturns\n-------\nRows.",
    ),
    "sphinx": (
        "Run.\n\n:param tenant: Whose\n    database.\n:type tenant: str\n:param sql: What a tenant: asks.",
        "Run.\n\n:param sql: What a tenant: asks.",
    ),
    "sphinx, typed": ("Run.\n\n:param dict[str, int] tenant: Whose database.", "Run."),
    "markdown": ("Run.\n\n- `tenant`: Whose database.\n- `sql`: What.", "Run.\n\n- `sql`: What."),
    "markdown, bold": ("Run.\n\n* **tenant** - Whose database.", "Run."),
    "pep 257": ("Run.\n\nKeyword arguments:\ntenant -- Whose database.", "Run."),
    "indented, with windows line ends": ("Run.\r\n\r\n    Args:\r\n        tenant: Whose database.\r\n    ", "Run."),
}


@pytest.mark.parametrize("style", STYLES)
def test_an_entry_leaves_the_description(style):
    description, rest = STYLES[style]
    assert take_entries(description, {"tenant"}) == (rest, {"tenant": "Whose database."})


def test_a_description_without_such_an_entry_is_untouched():
    description = "Count a tenant's rows.\n\n    Args:\n        tenant_kind: Which kind.\n    "
    assert take_entries(description, {"tenant"}) == (description, {})

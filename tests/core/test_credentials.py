import base64

import pytest

from mcp_secure_params.core.credentials import credentials_in, credentials_of_child, is_credential, parts_of

URL, KEY = "https://example.com/mcp", "S3cr3tPassw0rd"
BASIC = base64.b64encode(f"svc:{KEY}".encode()).decode()


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        (f"https://svc:{KEY}@example.com/mcp", {}),
        (f"{URL}?page=2&api_key={KEY}", {}),
        (f"{URL}?key={KEY}&page=2", {}),
        (f"{URL}?sig={KEY}", {}),
        (URL, {"Authorization": f"Bearer {KEY}"}),
        (URL, {"Authorization": f"Zoho-oauthtoken {KEY}"}),
        (URL, {"Authorization": f'Token token="{KEY}"'}),
        (URL, {"Proxy-Authorization": f"Basic {BASIC}"}),
        (URL, {"X-Anything": f"Bearer {KEY}"}),
        (URL, {"X-GitHub-PAT": KEY}),
        (URL, {"x-functions-key": KEY}),
        (URL, {"Cookie": f"lang=en; _app={KEY}"}),
        (URL, {"X-Database": f"postgresql://app:{KEY}@db/shop"}),
    ],
)
def test_a_credential_is_found_in_a_url_or_a_header(url, headers):
    found = credentials_in(url, headers)
    assert KEY in found and not {"en", "2", "svc", "app"} & set(found)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("X-Project-Key", "ENG"),
        ("X-Project-Key", "platform-2024"),
        ("X-Max-Tokens", "100"),
        ("X-Author", "Ann Smith"),
        ("X-Auth-Enabled", "true"),
        ("X-Auth-User", "ann.smith42"),
        ("Idempotency-Key", "8e03978e40d543e8bc936894a57f9324"),
        ("Cookie", "lang=en"),
        ("TOKEN_URL", "https://example.com/oauth2/token"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/App/key.json"),
        ("AUTHENTICATION", "interactive"),
        ("PWD", "/home/ann"),
        ("BYPASS", "cache-v2-all"),
    ],
)
def test_a_setting_is_no_credential(name, value):
    assert credentials_in(f"{URL}/3f2b8c1e-6a4d-4e7b-9c0a-5d1e2f3a4b5c?toolsets=repos", {name: value}) == []


def test_a_name_that_may_be_a_credentials_is_one_with_a_generated_value():
    assert is_credential("X-Project-Key", "phc_4fG7hJ2kL9mN3pQ8r") and is_credential("GITHUB_TOKEN_PROD", KEY)


def test_a_child_has_credentials_in_its_arguments_and_its_environment():
    argv = ["db", "--token", "one", "--api-key=two", "mysql://app:thr%40e@db/shop", "--bind-secret", "key=NAME"]
    inherited = {"GITHUB_TOKEN": KEY, "PGPASSWORD": "postgres", "MYSQL_PWD": "hunter2", "HOME": "/home/ann"}
    found = credentials_of_child(argv, {"DB_PASSWORD": "four", "USE_AUTH": "true"}, inherited)
    assert set(found) == {"one", "two", "thr%40e", "thr@e", "four", "hunter2", KEY}


@pytest.mark.parametrize(
    "secret",
    [
        f"postgresql://app:{KEY}@db/shop",
        f"redis://:{KEY}@db",
        f"host=db user=app password={KEY}",
        f"host=db password='{KEY}' user=app",
        f"Server=db;User Id=app;Password={KEY};",
        f"jdbc:mysql://db/shop?user=app&password={KEY}",
        f"app:{KEY}@tcp(db:3306)/shop",
        f"app:{KEY}",
        f"Basic {BASIC}",
        BASIC,
        f"Bearer {KEY}",
        f"theme=dark; sid={KEY}",
        f"auth_token=abc; _app={KEY}",
        f'{{"user": "app", "client_secret": "{KEY}"}}',
    ],
)
def test_the_parts_of_a_secret_are_its_credentials_and_not_its_names(secret):
    parts = parts_of(secret)
    assert KEY in parts and not {"app", "db", "shop", "dark"} & set(parts)


def test_a_password_that_is_also_the_users_name_counts_only_in_its_place():
    assert parts_of("postgres://postgres:postgres@db/shop") == ["postgres:postgres@"]


def test_the_host_and_the_database_of_a_connection_string_are_no_parts():
    assert set(parts_of(f"Server=db01.example.com;Database=shop_2024;Uid=app_user1;Pwd={KEY}")) == {KEY}

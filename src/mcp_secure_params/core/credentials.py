"""What a credential is. Masking, the commands' reports and `inspect` all ask here.

A value is a credential in one of three ways:

- Its name says so, as `Authorization`, `GITHUB_TOKEN` and `--api-key` do.
- Its name may say so, as `X-Project-Key` and `sig` do, and it looks generated. `ENG` does not.
- Its form says so: the password of a URL, or what follows `Bearer`.

A credential can hold others, which are its parts: a DSN has a password, and a `Cookie` header has values.
"""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote, unquote_plus, urlsplit

Span = tuple[int, int]

# A shorter value is often a word, a count or a code.
MIN_GENERATED = 8
# A value this long is no word, whatever its letters are.
MIN_UNLIKE_A_WORD = 16
# Parts are sought in this many characters of a secret. A header is no longer, and the search holds up other calls.
MAX_SEARCHED = 16 * 1024


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# A name that ends in one of these is a credential's. Some are written without a break, as in PGPASSWORD.
_ENDINGS = ("token", "secret", "password", "passwd", "passphrase", "credential", "credentials", "apikey", "accesskey")
_LAST_WORDS = _set("auth authorization authentication bearer cookie dsn jwt otp pass passcode pat pin pwd")
_KINDS_OF_KEY = _set("api access private secret auth license signing subscription encryption master")
# Tokens that mark a place in a list, or measure a text.
_BOOKMARKS = _set("max min page next pagination continuation cursor sync resume progress idempotency skip start")
# A name with one of these anywhere may be a credential's.
_HINTS = _LAST_WORDS | _set("keys tokens secrets cookies creds pw session sessionid jsessionid sid sig signature")
# A name that ends in one of these tells about a credential, as TOKEN_URL and --key-file do.
_ABOUT = _set(
    """url uri endpoint host server domain address file path dir directory sock socket type method mode scheme provider
    algorithm name user username email id header scope scopes audience issuer region version env prefix"""
)
_PLACES = _set("database db source catalog hostname account uid protocol suffix")
# A key after one of these identifies something, and opens nothing.
_IDENTIFYING = _set("public publishable partition sort primary foreign cache routing object issue idempotency")
# The key of one of these is most often a label that a person chose, such as ENG-2.
_LABELLED = _set("project team space workspace board tenant org organization customer repo group queue")
_SWITCHES = _set("true false yes no on off none null enabled disabled required optional basic bearer oauth oauth2 0 1")
# The proxy's own options take the name of a variable, and never its value.
_OUR_FLAGS = ("--bind-secret", "--header-env")

_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_FLAG = re.compile(r"(?!--(?:no|use|enable|disable)-)--?[\w-]+")
_USERINFO = re.compile(r"://(?P<user>[^/\s:@]*+)(?::(?P<password>[^/\s]+))?@")
# The start of `token=VALUE` in a query, a DSN or a flag, of `Authorization: VALUE`, and of JSON's `"key": "VALUE"`.
_NAMING = re.compile(r"""(?<![\w.-])(?P<name>[\w.-]++)["']?(?:=|:(?!//))[ ]*(?:(?i:Bearer|Basic|token)[ ]+)?""")
_VALUE = re.compile(r""""((?:[^"\\]|\\.)*+)"|'([^']*+)'|([^&;\s]+)""")
_SCHEME = re.compile(r"(?i:Bearer|Basic|token|Bot|ApiKey|Api-Key|Key|SSWS|DPoP|OAuth|Negotiate) +(\S+)")
_BEARER = re.compile(r"\b(?:Bearer|Basic) +(\S+)")
# `user:password`, alone or as the start of a DSN in Go.
_PAIR = re.compile(r"[\w.@-]++:(?!//)(?P<password>\S+?)(?:@\w*+\(.*)?")
_COOKIES = re.compile(r"[\w.-]+=[^;\s]*(?:; *[\w.-]+=[^;\s]*)*+;?")
# Some services put the key into the URL's path. An id there, such as a UUID, has letters of one case.
_KEY_IN_PATH = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w=-]{32,}")
_PLAIN_WORDS = re.compile(r"[A-Z]?[a-z]+(?:[ _.-][A-Z]?[a-z]+)*|[A-Z]+(?:[ _.-][A-Z]+)*")
# Short, as hunter2 is, and yet no word, number or version.
_LETTERS_AND_DIGITS = re.compile(r"(?=.*[A-Za-z])(?=.*\d)\S{6,}")
_RANDOM_RUN = re.compile(rf"[A-Za-z0-9]{{{MIN_UNLIKE_A_WORD}}}")
# Base64 may start with a slash too, but has capitals and no dot.
_PATH = re.compile(r"(?:~|\.\.?|[A-Z]:)[/\\].*|/[^A-Z]*|/.*[. ].*|/Users/.*")
# What has parts has a separator, or is the Base64 of a line of ASCII. Most tokens fail both within a few characters.
_COMPOUND = re.compile(r"[^:= ]*+[:= ]|(?:[I-Za-f][A-Za-z0-9+/]{3})++\Z")


def words_of(name: str) -> list[str]:
    """The words of a name in any style, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def names_credential(name: str) -> bool:
    """Whether the name of a header, a variable, a flag or a parameter says that its value is a credential."""
    *before, last = "", *(words_of(name) or [""])
    if last == "key":
        return before[-1] in _KINDS_OF_KEY
    if last.endswith("token") and not _BOOKMARKS.isdisjoint([*before, last.removesuffix("token")]):
        return False
    return last in _LAST_WORDS or last.endswith(_ENDINGS) or (before[-1], last) == ("connection", "string")


def is_credential(name: str, value: str) -> bool:
    """Whether `value`, given under `name`, is a credential as a whole."""
    words = words_of(name)
    if not words or not value.strip() or _is_setting(words[-1], value):
        return False
    if names_credential(name) or words == ["key"]:
        return True
    if not _may_name_credential(name):
        return False
    if not _LABELLED.isdisjoint(words):
        return _RANDOM_RUN.search(value) is not None
    return _looks_generated(value) or (words[-1] == "key" and len(value) >= MIN_UNLIKE_A_WORD)


def is_ordinary(text: str) -> bool:
    """Whether `text` is so short, or so like a word, that it turns up by chance."""
    return len(text) < MIN_GENERATED or (len(text) < MIN_UNLIKE_A_WORD and _PLAIN_WORDS.fullmatch(text) is not None)


def credentials_in(url: str, headers: Mapping[str, str]) -> list[str]:
    """The secrets in a server's URL and in the headers that are sent to it."""
    found = [*_inside(url), *filter(_KEY_IN_PATH.fullmatch, urlsplit(url).path.split("/"))]
    if userinfo := _USERINFO.search(url):
        # They are sent as a Basic header, and its Base64 is a spelling of this pair.
        found += [unquote(f"{userinfo['user']}:{userinfo['password']}")] if userinfo["password"] else []
    return list(dict.fromkeys([*found, *_named(headers)]))


def credentials_of_child(argv: Sequence[str], env: Mapping[str, str], inherited: Mapping[str, str]) -> list[str]:
    """The secrets in a child's command line, in the variables that are set for it, and in those that it inherits."""
    found = list(_named(env))
    for before, word in zip(["", *argv], argv, strict=False):
        if before not in _OUR_FLAGS:
            found += [word] if _is_credential_of_flag(before, word) else _inside(word)
    # A shell's PGPASSWORD=postgres is not meant for this server, and must not hide that word in its results.
    found += [each for each in _named(inherited) if not is_ordinary(each) or _LETTERS_AND_DIGITS.fullmatch(each)]
    return list(dict.fromkeys(found))


def places_in(argv: Sequence[str]) -> Iterator[tuple[str, list[Span]]]:
    """Each word of a command line, with the places of the credentials in it, in order."""
    for before, word in zip(["", *argv], argv, strict=False):
        if before in _OUR_FLAGS:
            yield word, []
        elif _is_credential_of_flag(before, word):
            yield word, [(0, len(word))]
        else:
            yield word, sorted([*map(_secret_of, _userinfos(word)), *_named_places(word)])


def parts_of(secret: str) -> list[str]:
    """The credentials inside a secret, which a server may repeat without the rest."""
    if not _COMPOUND.match(secret):
        return []
    secret = secret[:MAX_SEARCHED]
    parts = [*_inside(secret), *_in_basic(secret)]
    if scheme := _SCHEME.fullmatch(secret):
        parts += [scheme[1], *_in_basic(scheme[1])]
    elif pair := _PAIR.fullmatch(secret):
        parts += filter(_looks_generated, [pair["password"]])
    elif _COOKIES.fullmatch(secret):
        parts += _in_cookies(secret)
    return parts


def _may_name_credential(name: str) -> bool:
    words = words_of(name)
    if not words or words[-1] in _ABOUT or not (_IDENTIFYING | _BOOKMARKS).isdisjoint(words):
        return False
    return any(word in _HINTS or word.endswith((*_ENDINGS, "key")) for word in words)


def _is_setting(last_word: str, value: str) -> bool:
    """Whether a value is a switch, a mode or a place, as in USE_AUTH=true, `--auth azure` and the shell's PWD."""
    is_mode = last_word in ("auth", "authentication") and value.isalpha() and value.islower() and is_ordinary(value)
    is_place = last_word in ("pwd", "key", "credentials") and _PATH.fullmatch(value) is not None
    return value.lower() in _SWITCHES or is_mode or is_place


def _looks_generated(value: str) -> bool:
    is_label = _PLAIN_WORDS.fullmatch(value) and max(map(len, words_of(value))) < MIN_UNLIKE_A_WORD
    is_count = value.isdigit() and len(value) < MIN_UNLIKE_A_WORD
    return len(value) >= MIN_GENERATED and not (is_label or is_count or _PATH.fullmatch(value))


def _is_credential_of_flag(flag: str, word: str) -> bool:
    return _FLAG.fullmatch(flag) is not None and not word.startswith("-") and is_credential(flag, word)


def _named(values: Mapping[str, str]) -> Iterator[str]:
    """The credentials among headers or variables."""
    for name, value in values.items():
        if words_of(name)[-1:] == ["cookie"] and _COOKIES.fullmatch(value):
            yield from _in_cookies(value)
        elif is_credential(name, value):
            yield from (value, *parts_of(value))
            # What follows a scheme that we do not know.
            yield from filter(_looks_generated, value.split(" ")[1:][-1:])
        else:
            yield from _inside(value)


def _inside(text: str) -> list[str]:
    """The credentials in a URL, a DSN, a header's line or a JSON text, as they are written and as they are meant."""
    found = [text[start:end] for start, end in _named_places(text)]
    found += [part for each in found for part in _in_basic(each)]
    for userinfo in _userinfos(text):
        secret = text[slice(*_secret_of(userinfo))]
        # In postgres://postgres:postgres@db the password alone is a word that results are full of.
        is_also_a_name = is_ordinary(secret) and text.count(secret) > 1
        found.append(f"{userinfo['user']}:{secret}@" if is_also_a_name else secret)
    return list(dict.fromkeys(form for each in found for form in (each, unquote(each), unquote_plus(each))))


def _userinfos(text: str) -> Iterator[re.Match[str]]:
    """Each `user:password@` of a URL, and each `token@`."""
    for userinfo in _USERINFO.finditer(text):
        if userinfo["password"] or (len(userinfo["user"]) >= MIN_UNLIKE_A_WORD and _looks_generated(userinfo["user"])):
            yield userinfo


def _secret_of(userinfo: re.Match[str]) -> Span:
    return userinfo.span("password" if userinfo["password"] else "user")


def _named_places(text: str) -> Iterator[Span]:
    """Where a credential follows its name or its scheme."""
    done = 0
    for naming in _NAMING.finditer(text):
        name = naming["name"]
        is_user = text.endswith("://", 0, naming.start())
        if naming.start() < done or is_user or not (names_credential(name) or _may_name_credential(name)):
            continue
        if value := _VALUE.match(text, naming.end()):
            done, group = value.end(), value.lastindex or 0
            if is_credential(name, value[group]):
                yield value.span(group)
    yield from (bearer.span(1) for bearer in _BEARER.finditer(text, done) if _looks_generated(bearer[1]))


def _in_cookies(header: str) -> list[str]:
    pairs = (cookie.strip().partition("=") for cookie in header.split(";"))
    values = [value.strip('"') for name, _, value in pairs if is_credential(name, value) or _is_cookie(name, value)]
    return [form for value in values for form in (value, unquote(value))]


def _is_cookie(name: str, value: str) -> bool:
    """Whether this may be a session's cookie, which can have any name, and not a setting of a connection string."""
    words = words_of(name) or [""]
    return _looks_generated(value) and words[-1] not in _ABOUT | _PLACES


def _in_basic(encoded: str) -> list[str]:
    """The pair in a Basic header's Base64, and its secret half. An API key often stands in the user's place."""
    try:
        pair = base64.b64decode(encoded, validate=True).decode()
    except ValueError:
        return []
    user, colon, password = pair.partition(":")
    if not colon or not pair.isprintable():
        return []
    key_is_user = not password or (is_ordinary(password) and len(user) >= MIN_UNLIKE_A_WORD and "@" not in user)
    return [pair, user if key_is_user else password] if user != password else [pair]

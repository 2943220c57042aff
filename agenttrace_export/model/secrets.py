"""What is taken out of text: credentials, and unless content is captured, URL queries and stack traces.

A credential is known by its own look, or by what stands before it. The recorder masks with this too.

Every pattern takes linear time: a repeat either has a bound, or cannot pass the place where the next try
would begin, or ends its pattern and so never gives back what it took. Patterns are compiled on first use,
and run only on text that holds one of their hints, so ordinary text and small exports pay little.
"""

import re
import string
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

MASK = "[REDACTED]"
ID_CHARACTERS = "0123456789abcdefl_-.@"
"""Numbers and most ids, such as UUIDs and call_1f, are spelt with these alone, and no credential is."""

_KEY_KINDS = (
    "api|access|secret|private|subscription|account|signing|encryption|master|licen[sc]e|auth|session|ssh"
    "|openai|anthropic|gemini|azure|aws|stripe"
)
_PLAIN_NAMES = (
    rf"pass(?:word|wd|phrase|code)|(?:db|smtp|user|admin|root)[_-]?pass|(?-i:_PASS)|(?<![a-z])pwd(?!=/)"
    rf"|(?:{_KEY_KINDS})[_-]?key(?:[_-]base)?|api[_-]?keys|key-data|secret[_-]?string"
    r"|sessid|jsessionid|honeycomb-team|(?<![\w-])(?:pass|pw)(?==)|(?<=--)pass"
)
# These are everyday words too, so a sentence or a small number after one of them is left alone.
_WORDY_NAMES = (
    r"(?<!\d:)secrets?|(?<!expected )(?<!unknown )(?<!page)(?<!page_)token"
    r"|authorization|cookies?|credentials?|(?<![a-z])(?:auth|jwt)"
    r"|signature(?!: \S{0,80}\()"
)
_NAMES = f"(?:{_PLAIN_NAMES}|{_WORDY_NAMES})"

_QUOTED = r"""\\"[^"]*"?|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?"""
_BARE = r"[^\s&,;)}]"
# What stands where a secret would, and is none: a complaint that it is missing, or a placeholder.
_NO_VALUE = (
    r"(?:none|null|nil|undefined|true|false|not|required|missing|empty|expired|invalid|denied|failed|mismatch"
    r"|unexpected|timeout|(?:field|must|cannot|please|is)(?= [a-z])"
    r"|''|\"\"|\?|%s|\$\d\d?|\$\{[\w.-]{1,80}\}|\*{1,40}|<[a-z/_-]{1,40}>'?)"
    rf"[.:]?(?!{_BARE})"
)
_VALUE = rf"""(?!["']?\[REDACTED\]|{_NO_VALUE})(?:b?(?:{_QUOTED})|\{{[^{{}}:]*\}}|{_BARE}+)"""
_ANNOTATION_OR_BLOCK = r": ?str(?: \| None)? ?=|: [|>][-+]?\r?\n"
_SIGNS = rf"{_ANNOTATION_OR_BLOCK}|=>|:=|=(?!=)|(?!{_ANNOTATION_OR_BLOCK}):"
_SIGN = rf"""\\?["']?\]?[ \t]{{0,16}}(?:{_SIGNS})[ \t]{{0,16}}"""
_WORD = r"(?-i:[A-Za-z][a-z']{0,14})"
_SENTENCE_OR_NUMBER = rf": {_WORD}[,.]? [a-z]|[:=] ?\d{{1,3}}(?:\.\d{{1,20}})?m?s?(?!{_BARE})"
# Any other word is taken for a scheme if something with a digit follows it.
_SCHEME = (
    r"(?:bearer|basic|token|digest|negotiate|ntlm|bot|api-?key|aws4-hmac-sha256) |\w{2,16} \S{0,40}\d\S{3}"
)

# A short flag, and how the names begin of the commands to which it gives a password.
_PASSWORD_FLAGS = {"-p": "login mongo", "-P": "sqlcmd zip unzip mosquitto", "-a": "redis-cli", "-w": "ldap"}


class _Form(Struct):
    """A pattern keeps its first group and masks the rest. It runs only on text that holds one of its hints.

    Hints are sought in lower case, with `:` for `=`, and without spaces and quotes: `Key" =` holds `key:`.
    """

    hints: str
    pattern: str


_FORMS = [
    _Form("privatekey", r"(-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----)"
                        r"(?:(?:Version|Comment): (?:[^\n\\-]|-(?!-))*|[\w\s+/=\\:,.]|-(?!-))+"),
    _Form("bearer basic", rf"(\b(?:Bearer|(?-i:Basic)) +)(?!{_WORD}(?![\w=-]))[\w.~+/=-]{{6,}}"),
    _Form("--", rf"((?<![^\s\[])--[a-z-]{{0,24}}{_NAMES},? +)(?!-){_VALUE}"),
    _Form("mysql mariadb sshpass",
          r"(\b(?:(?:mysql|mariadb)\w{0,8} [^\n|;&]{0,120}?(?<= )-p|sshpass -p ?))\S+"),
    *(_Form(names, rf"(\b(?:{names.replace(' ', '|')})\w{{0,8}} [^\n|;&]{{0,120}}?(?<= )(?-i:{flag}) )\S+")
      for flag, names in _PASSWORD_FLAGS.items()),
    _Form("pass", r"( -(?:(?:store|key)pass |pass(?:in|out)? pass:))\S+"),
    _Form("auth:", rf"(\bauth=\((?:{_QUOTED}), ?)(?:{_QUOTED})"),
    _Form("pass",
          r"""(pass(?:word|phrase)(?: is:?| was)? )(?:'[^'\s]{1,80}'|"[^"\s]{1,80}"|(?=\S{0,40}\d)\S{6,})"""),
    _Form("apikey api_key api-key accesskey access_key token",
          r"""((?:(?:api|access)[ _-]key|\btoken)(?: provided| is| was)?:? ["']?)"""
          r"(?=[a-z_-]{0,40}\d)(?=[\d_-]{0,40}[a-z])[\w+/=-]{15,}"),
    _Form("identified", rf"(identified(?: with \w{{1,40}})? by )(?:{_QUOTED})"),
    _Form("</", rf"(<[\w-]{{0,24}}{_NAMES}>)[^<]+"),
    # A password may hold a slash, but digits before one are a port.
    _Form("@", r"(://[^/\s:@\[]*(?:@[\w.-]{1,80})?:)(?:[^/\s]+|(?!\d{1,5}[/?#])[^\s@:]+)(?=@)"),
    _Form("@", r"(://)[\w-]{20,}(?=(?::\[REDACTED\]|:)?@)"),
    _Form("@tcp @unix", r"(\w:)[^\s:]+(?=@(?:tcp|unix)\()"),
    _Form("jdbc sqlplus", r"((?:jdbc:oracle:\w+:|sqlplus )\w+/)[^\s@:]+(?=@)"),
    _Form("curl", r"""( (?:-[a-z]{0,4}u|--user)[ =]?["']?[\w.@-]*:)[^\s"']+"""),
    _Form("curl", rf"( -b )(?=\S{{0,80}}=)(?:{_QUOTED}|\S+)"),
    _Form("key: sig: code:", r"""([?&](?:key=|sig=|code=(?=[\w%/.-]{20})))[^&#\s"']+"""),
    _Form("hook", r"(hooks\.slack\.com/\w{1,16}/|discord(?:app)?\.com/api/(?:v\d\d?/)?webhooks/"
                  r"|hooks\.zapier\.com/hooks/|\.office\.com/webhook(?:b2)?/"
                  r"|/(?:web)?hooks?(?:\.[\w.-]{1,80})?/(?=[a-z-]{0,40}\d)(?=[\w-]{24}))[\w/@-]+"),
    _Form("ifttt pagerduty", r"(/with/key/|events\.pagerduty\.com/integration/)[\w-]+"),
    _Form("authorization:", rf"""(authorization[:=] *)(?={_SCHEME})[^\r\n"']+"""),
    _Form("cookie:", r"""(cookie: *)(?=[\w.-]{1,80}=)(?:="[^"\r\n]*"|[^\r\n"'])+"""),
    # In the environment only a space ends a value, and in a connection string only a semicolon.
    _Form("word: wd: _pass: secret:",
          r"""((?<!\S)(?-i:[A-Z_]{0,40}(?:PASSWORD|PASSWD|_PASS|SECRET))=)(?=[^\s&,;)}"'\[]+[&,)}]\S)\S+"""),
    _Form("word: wd:", r"""(;(?:password|pwd)=)(?=[^\s;"'{]+ )[^;"'\r\n]{1,200}(?=;)"""),
    _Form("%3d", rf"({_NAMES}%3D)(?:(?!%26|%3B|%20)[\w%.~+-])+"),
    _Form("smbclient", r"( -U ?[\w.@/\\-]{1,80}%)\S+"),
    _Form("_key:", r"""((?-i:(?<!PARTITION)(?<!CACHE)(?<!ROUTING)_KEY) ?[=:] ?["']?)[\w+/=-]{16,}"""),
    _Form("word: wd: phrase: code: pass: pw: key: keys: base: -data: sessid: jsessionid: -team: "
          "secret: secrets: secretstring: secret_string: token: "
          "auth: authorization: cookie: cookies: credential: credentials: signature: jwt:",
          rf"((?:{_PLAIN_NAMES}|(?:{_WORDY_NAMES})(?!{_SENTENCE_OR_NUMBER})){_SIGN})(?! |>){_VALUE}"),
]  # fmt: skip

# Every JWT begins with eyJ, which is `{"` in Base64.
_PREFIXES = (
    "eyJ sk- sk_live_ sk_test_ rk_live_ rk_test_ whsec_ gsk_ pplx- r8_ lsv2_ tvly- pcsk_ nvapi- xox xapp- "
    "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- glptt- dckr_pat_ ATATT AKIA AIza ya29. GOCSPX- "
    "doo_v1_ dop_v1_ dor_v1_ sb_secret_ glsa_ sntrys_ sntryu_ NRAK- PMAK- AGE-SECRET-KEY- shpat_ shpss_ "
    "shpca_ shppa_ sq0atp- sq0csp-"
)
# Ordinary names begin like these too, but one such as hf_hub_download_with_retries has no capital or digit.
_COMMON_PREFIXES = "hf_ xai- npm_ pypi- lin_api_ ntn_ dapi hvs. hvb. dp.pt. dp.st. sbp_ glc_ SG."
_LOOK_HINTS = f"{_PREFIXES} {_COMMON_PREFIXES} ASIA SK key- -us :AA".split()
_AS_CHOICE = str.maketrans({" ": "|", ".": r"\."})
_BY_LOOK = (
    # After `\n` or `%20`, a key begins in the middle of what looks like a word.
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
    rf"(?:(?:{_PREFIXES.translate(_AS_CHOICE)}|(?:{_COMMON_PREFIXES.translate(_AS_CHOICE)})"
    r"(?=[\w.-]{0,40}[A-Z0-9]|[a-z]{16}))[\w.-]{15,}[\w-]=*"
    r"|ASIA[A-Z0-9]{16,}|(?:SK|key-)[0-9a-f]{32}\b|[0-9a-f]{32}-us\d{1,2}\b|(?:bot)?\d{8,10}:AA[\w-]{30,})"
)
# Prose has no word as long as the shortest of those keys, and this finds that out faster than a pattern can.
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_.-").encode()
_AS_KEY = bytes.maketrans(_KEY_CHARACTERS, b"k" * len(_KEY_CHARACTERS))
_SHORTEST_KEY = b"k" * 19
_LONGEST_REMEMBERED = 4096
_SHORTEST_WITHOUT_A_SIGN = len("Basic YTpiYw")
_AS_HINT = bytes.maketrans(f"={string.ascii_uppercase}".encode(), f":{string.ascii_lowercase}".encode())
_NOT_IN_HINTS = b" \t\"'\\]"
_HINTS = {hint for form in _FORMS for hint in form.hints.split()}
_HINTS_WITHOUT_COLON = [hint for hint in _HINTS if ":" not in hint]

# The items of a list as Python or JSON prints it, in an error such as "Command '['a', 'b']' failed".
_ITEM = r"""(?:'[^'\n]*'|"[^"\n]*"|\\"[^"\n]*")"""
_PRINTED_ITEM = r"""(\\?["'])(.*?)\1"""
_PRINTED_LIST = rf"(?<=[\[(,])\s*b?{_ITEM}(?:,\s*b?{_ITEM})+"
_HEADER_OR_FLAG = r"(?i)-.*|x-.*|api-key|(?:proxy-)?authorization|(?:set-)?cookie"

# Inside JSON, Go writes an ampersand as \u0026. A space is part of a query if another parameter soon follows.
_WORDS_AND_PARAMETER = r"""(?: [^\s&?/=:"'<>]{1,40}){1,8}&[\w.-]{1,40}="""
_IN_QUERY = r"""(?<==)"[\w-]+"|[^\s"'<>\\]|'(?=\w)|\\{1,4}u0"""
_QUERY_END = r"""(?:[^\s"'<>\\.,:;)]|(?<==)"[\w-]+")"""
_QUERY = rf"\?(?:{_IN_QUERY}|(?={_WORDS_AND_PARAMETER}) )*{_QUERY_END}"
_QUERY_WITH_SPACES = rf"\?(?:{_IN_QUERY}| )*{_QUERY_END}"
# Words that say that a URL follows. Without them, `/tmp/a?b` may be a file, and a quotation a sentence.
_URL_LABEL = r"""(?:(?i:ur[li])|GET|POST|PUT|PATCH|DELETE|HEAD|Get|Post|control characters\.)[\\"':= ]{1,6}"""
_PATH = r"""/[^\s?"'<>]{0,400}"""
# Each keeps its first group. In the first, a URL runs to its closing quote, or to the end of Java's message.
_URLS_AND_QUERIES = (
    rf"""((?:{_URL_LABEL}(?<=["'])|in query at index \d+: )(?:\w{{1,9}}:)?{_PATH}){_QUERY_WITH_SPACES}""",
    rf"({_URL_LABEL}{_PATH}){_QUERY}",
    rf"""(://[^\s?"'<>]*|/[^\s?/"'<>]*(?=\?[\w.%$\[\]-]{{1,80}}=))(?:{_QUERY})?""",
)
_STACK_HINTS = ("Traceback", "File ", " at ", "\tat ", "\\tat ", ".go:", ".rb:", ".php(", "@http", "@file")


@lru_cache
def _stack_frames(end: str, char: str) -> re.Pattern[str]:
    """The lines of a stack trace, given the patterns for a line break and for any other character."""
    tab = r"(?:\t|\\t)"
    python = (
        rf"Traceback \(most recent call last\):(?: +File {char}*?(?= [\w.]+(?:Error|Exception):|{end}|$))?",
        rf"""(?:^|{end})(?P<indent>[ |]*)File \\?["'](?:{char}*, line \d|(?<=  File .)){char}*"""
        rf"(?:(?:{end})+(?P=indent) {char}*)*",
        rf"{end}[ |]*\[Previous line repeated{char}*",
    )
    java_and_javascript = (
        rf"{end}(?:{tab}+at | +at (?=[^\s(]{{1,400}}\(|{char}*(?:[a-z>\]]:\d+:\d|\((?:<anon|native|index ))))"
        rf"{char}*",
        rf"{end}(?:{tab}| )+\.\.\. \d+ {char}*",
        r"\sat [\w$./<>]+\((?:[\w$]+\.\w+:\d+|Native Method|Unknown Source)\)",
        rf"{end}[\w$.<>/*]*@(?:https?|file):/{char}*?:\d+:\d+",
    )
    go = (
        r"goroutine \d+ \[[^\]\[\n]*\]:",
        rf"(?:{end}(?:created by {char}*|(?:(?![ (]){char})*(?:\({char}*)?))?"
        rf"{end}{tab}{char}*?\.(?:go|s):\d{char}*",
    )
    ruby = rf"{end}(?:{tab}| )*(?:from )?[\w/.@-]{{1,400}}\.rb:\d+:in {char}*"
    php = rf"{end}#\d+ [\w/.@-]+\.php\({char}*"
    rust = rf"[Ss]tack backtrace:(?:{end} +(?:\d+: |at ){char}*)+"
    return re.compile("|".join((*python, *java_and_javascript, *go, ruby, php, rust)))


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    return re.search(f"{_NAMES}$", name[-40:], re.I) is not None


def mask_secrets(text: str) -> str:
    if len(text) < _SHORTEST_WITHOUT_A_SIGN and ":" not in text and "=" not in text:
        return text
    if not text.strip(ID_CHARACTERS):
        return text
    # Each request of a conversation repeats the messages before it, and each span its names.
    is_short = type(text) is str and len(text) < _LONGEST_REMEMBERED
    return _recently_masked(text) if is_short else _masked(text)


def _masked(text: str) -> str:
    in_ascii = text.encode("ascii", "replace")
    squeezed = in_ascii.translate(_AS_HINT, _NOT_IN_HINTS).decode()
    if "'," in text or '",' in text:
        text = re.sub(_PRINTED_LIST, _mask_printed_list, text)
    if found := set(filter(squeezed.__contains__, _HINTS if ":" in squeezed else _HINTS_WITHOUT_COLON)):
        for form in _FORMS:
            if not found.isdisjoint(form.hints.split()):
                text = re.sub(form.pattern, rf"\1{MASK}", text, flags=re.I)
    has_long_word = in_ascii.translate(_AS_KEY).find(_SHORTEST_KEY) >= 0
    return (
        re.sub(_BY_LOOK, MASK, text) if has_long_word and any(map(text.__contains__, _LOOK_HINTS)) else text
    )


_recently_masked = lru_cache(maxsize=512)(_masked)


def mask_items(items: Sequence[Any]) -> list[Any]:
    """Mask each item that only its neighbours show to be a secret, as in a command or a header."""
    masked = list(items)
    for index in range(1, len(items)):
        before, item = items[index - 1], items[index]
        if not (type(before) is type(item) is str):
            continue
        if follows_secret_name(before, item):
            masked[index] = MASK
        elif before.startswith("-") or item.startswith("-"):
            # The meaning of a short flag, such as -u or -p, depends on the program.
            command = f"{str(items[0])[-40:]} {str(items[1])[:20]} {before[:20]} "
            if (changed := mask_secrets(command + item)).startswith(command):
                masked[index] = changed.removeprefix(command)
    return masked


def follows_secret_name(before: str, item: str) -> bool:
    """A plain word after a plain name is spared: ["name", "password", "email"] is a list of columns."""
    if not item or item.startswith("--") or len(before) > 60 or " " in before or not is_secret_name(before):
        return False
    return bool(re.fullmatch(_HEADER_OR_FLAG, before) or re.search("[^A-Za-z_ ]", item))


def _mask_printed_list(match: re.Match[str]) -> str:
    items = iter(mask_items([item for _, item in re.findall(_PRINTED_ITEM, match[0])]))
    return re.sub(_PRINTED_ITEM, lambda item: item[1] + next(items) + item[1], match[0])


def mask_value(value: Any, depth: int = 0) -> Any:
    """Copy a JSON or attribute value with its secrets masked. Past 100 levels, all is masked."""
    if isinstance(value, str):
        return mask_secrets(value)
    if isinstance(value, bytes):
        return mask_secrets(value.decode("latin-1")).encode("latin-1")
    if depth > 100:
        return MASK
    if isinstance(value, list | tuple):
        return type(value)(mask_value(item, depth + 1) for item in mask_items(value))
    if not isinstance(value, dict):
        return value
    # A header or a variable is often written as {"name": ..., "value": ...}.
    label = str(value.get("name") or value.get("key")) if "value" in value else ""
    return {
        mask_value(key): MASK
        if is_secret_name(label if key == "value" else str(key)) and _may_be_secret(item)
        else mask_value(item, depth + 1)
        for key, item in value.items()
    }


def _may_be_secret(value: Any) -> bool:
    """A JSON schema, such as {"type": "string"}, only describes one."""
    return bool(value) and type(value) not in (bool, float) and not (type(value) is dict and "type" in value)


def without_content(text: str) -> str:
    """A name or an error's own words: no credential, no query of a URL, and no frame of a stack trace."""
    if any(map(text.__contains__, _STACK_HINTS)):
        kept = _stack_frames(r"\r?\n", r"[^\n]").sub("", text)
        # A stack trace that was quoted in another error has a backslash and an n for each line break.
        if "\\n" in kept:
            kept = _stack_frames(r"\\n", r"(?:[^\\\n]|\\[^n\n])").sub("", kept)
        text = text if kept == text else re.sub(r"\n[\s|]*\n", "\n", kept).strip()
    # Queries go last, since a password may hold a question mark.
    text = mask_secrets(text)
    for pattern in _URLS_AND_QUERIES if "?" in text else ():
        text = re.sub(pattern, r"\1", text)
    return text

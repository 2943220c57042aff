"""Every secret here is made up, and put together from parts so that no scanner takes it for a real one."""

import json
import subprocess
import sys
import traceback

import pytest

from agenttrace_export import assemble_traces, read_traces
from agenttrace_export.model.secrets import is_secret_name, mask_secrets, mask_value, without_content
from tests.support import at, step, write_log

S = "Zq7" + "Wx9Kp"
LONG = S * 5
HEX = "0a1b" * 8
DASHES = "-" * 5

PREFIXES = """
sk- sk-proj- sk-ant-api03- sk_live_ rk_test_ whsec_ gsk_ xai- pplx- hf_ r8_ lsv2_pt_ tvly- ghp_ gho_
ghs_ github_pat_ glpat- npm_ pypi- dckr_pat_ AKIA AIza ya29. GOCSPX- dop_v1_ dapi hvs. shpat_ xoxb- xapp-
SG. AGE-SECRET-KEY-""".split()  # noqa: SIM905

FORMS = [
    (f"eyJ{LONG}.eyJ{LONG}.{LONG}", "#"),
    (f"line\\nghp_{LONG}", "line\\n#"),
    (f"ASIA{HEX.upper()} and sk-" + "made-up-" * 3 + "x", "# and #"),
    (f"SK{HEX} key-{HEX} {HEX}-us12", "# # #"),
    (f"https://t.example/bot123456789:AA{LONG}/send", "https://t.example/#/send"),
    (f"https://hooks.slack.com/services/T01/B02/{LONG}", "https://hooks.slack.com/services/#"),
    (f"Bearer {S}.x and Basic {S}==", "Bearer # and Basic #"),
    (f"Authorization: Token {S}\nHost: a", "Authorization: #\nHost: a"),
    ("Bearer my-own-word, token=swordfish and pwd=true-love", "Bearer #, token=# and pwd=#"),
    (f"authorization: {S}", "authorization: #"),
    (f"user=ada pw={S} db=b", "user=ada pw=# db=b"),
    (f"user%3Dada%26password%3D{S}%26db%3Db", "user%3Dada%26password%3D#%26db%3Db"),
    (f"smbclient //host/share -U ada%{S} -c ls", "smbclient //host/share -U ada%# -c ls"),
    (f"X-Api-Key: {S}", "X-Api-Key: #"),
    (f'Set-Cookie: a=1; b="{S}"; c={S}\nHost: a', "Set-Cookie: #\nHost: a"),
    (f"curl -H 'Cookie: sid={S}' host", "curl -H 'Cookie: #' host"),
    (f"PHPSESSID={S}; theme=dark", "PHPSESSID=#; theme=dark"),
    (f"redis://:{S}@host", "redis://:#@host"),
    (f"mongodb+srv://ada:p@{S}@host/db?to=a@b", "mongodb+srv://ada:#@host/db?to=a@b"),
    (f"postgres://ada:a/{S}@host/db", "postgres://ada:#@host/db"),
    (f"https://{LONG}@git.example/repo", "https://#@git.example/repo"),
    (f"ada:{S}@tcp(host:3306)/db", "ada:#@tcp(host:3306)/db"),
    (f"jdbc:oracle:thin:ada/{S}@host", "jdbc:oracle:thin:ada/#@host"),
    (f"Server=a;Uid=ada;Pwd={{a;{S}}};Db=b", "Server=a;Uid=ada;Pwd=#;Db=b"),
    (f"AccountName=a;AccountKey={S}+/==;Suffix=b", "AccountName=a;AccountKey=#;Suffix=b"),
    (f"host=a password={S} dbname=b", "host=a password=# dbname=b"),
    (f"/x?a=1&key={S}&sig={S}&X-Amz-Signature={S}&b=2", "/x?a=1&key=#&sig=#&X-Amz-Signature=#&b=2"),
    (f"/back?code={LONG}&b=2", "/back?code=#&b=2"),
    (f'{{"password": "a \\" {S}", "b": 1}}', '{"password": #, "b": 1}'),
    (f'{{\\"api_key\\": \\"a {S}\\", \\"b\\": 1}}', '{\\"api_key\\": #, \\"b\\": 1}'),
    (f"{{'Authorization': b'Custom {S}'}}", "{'Authorization': #}"),
    (f"env['SLACK_TOKEN'] = '{S}'", "env['SLACK_TOKEN'] = #"),
    (f"'secret' => '{S}'", "'secret' => #"),
    ("password: swordfish is set", "password: # is set"),
    (f"aws_secret_access_key     = {S}/+{S}", "aws_secret_access_key     = #"),
    (f"DB_PASS={S} MAPS_KEY={LONG}", "DB_PASS=# MAPS_KEY=#"),
    (f"<dbPassword>a {S}</dbPassword>", "<dbPassword>#</dbPassword>"),
    (f"login --password {S} --api-key '{S}' --fast", "login --password # --api-key # --fast"),
    (f"curl -u ada:{S} host", "curl -u ada:# host"),
    (f"mysql -u ada -p{S} shop", "mysql -u ada -p# shop"),
    (f"sshpass -p {S} ssh host", "sshpass -p # ssh host"),
    (f"CREATE USER ada IDENTIFIED BY '{S}'", "CREATE USER ada IDENTIFIED BY #"),
    ("ALTER ROLE ada PASSWORD 'swordfish'", "ALTER ROLE ada PASSWORD #"),
    *((f"Authorization: {scheme} {S}", "Authorization: #") for scheme in ("Key", "SSWS", "Splunk")),
    (f"postgresql://ada@server:{S}@host/db", "postgresql://ada@server:#@host/db"),
    (f"DB_PASSWORD=a&{S} ADMIN_PASS=a){S} PORT=1", "DB_PASSWORD=# ADMIN_PASS=# PORT=1"),
    (f"Server=a;Password=two {S};Db=b", "Server=a;Password=#;Db=b"),
    (f'api_key: str = "{S}"', "api_key: str = #"),
    (f"password: |\n  {S}\nuser: ada", "password: |\n  #\nuser: ada"),
    (f'{{"SecretString": "{S}", "OPENAI_KEY": "{S}"}}', '{"SecretString": #, "OPENAI_KEY": #}'),
    (f"curl -su ada:{S} -b 'sid={S}' host", "curl -su ada:# -b # host"),
    (f"IDENTIFIED WITH sha256_password BY '{S}'", "IDENTIFIED WITH sha256_password BY #"),
    (f"Incorrect API key provided: {S}{S}.", "Incorrect API key provided: #."),
    (
        f"https://a.webhook.office.com/webhookb2/{HEX}@{HEX}/In/{HEX}",
        "https://a.webhook.office.com/webhookb2/#",
    ),
    (f"https://chat.example/hooks/{HEX}", "https://chat.example/hooks/#"),
    (f"docker login -u ada -p {S} host", "docker login -u ada -p # host"),
    ("Command '['deploy', '--token', 'two words']' failed", "Command '['deploy', '--token', '#']' failed"),
    (f'["curl", "-u", "ada:{S}", "host"]', '["curl", "-u", "ada:#", "host"]'),
    (f"[(b'host', b'a'), (b'x-api-key', b'{S}')]", "[(b'host', b'a'), (b'x-api-key', b'#')]"),
    (f"[deploy, --password, {S}, --fast]", "[deploy, --password, #, --fast]"),
    (f"mongosh -u ada -p {S} && sqlcmd -U sa -P {S}", "mongosh -u ada -p # && sqlcmd -U sa -P #"),
    (f"keytool -storepass {S} | openssl -passin pass:{S}", "keytool -storepass # | openssl -passin pass:#"),
    (f"sqlplus ada/{S}@db --pass {S} pass={S}", "sqlplus ada/#@db --pass # pass=#"),
    (f"aws configure set aws_secret_access_key {LONG}", "aws configure set aws_secret_access_key #"),
    (f"get(url, auth=('ada', '{S}'))", "get(url, auth=#, #))"),
    (f"https://hook.eu1.make.com/{HEX}", "https://hook.eu1.make.com/#"),
    (f"https://discord.com/api/v10/webhooks/12/{S}", "https://discord.com/api/v10/webhooks/#"),
    (f"My password is {S} I think", "My password is # I think"),
    *(
        (f"{DASHES}BEGIN {kind}{DASHES}\n{body}\n{DASHES}END", f"{DASHES}BEGIN {kind}{DASHES}#{DASHES}END")
        for kind, body in [
            ("PRIVATE KEY", f"{LONG}+/\\n{LONG}=="),
            ("RSA PRIVATE KEY", f"Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n{LONG}"),
            ("PGP PRIVATE KEY BLOCK", f"Version: 2.1\n\n{LONG}"),
            ("PGP PRIVATE KEY BLOCK", f"Version: 2 (GNU/Linux)\nComment: Ada's <a@b.example>\n\n{LONG}"),
        ]
    ),
]

ORDINARY = [
    "Unknown token: foo",
    "next_page_token=abc and nextPageToken=abc",
    "PARTITION_KEY=customers-of-northern-europe",
    "Basic training begins. Basic HTML5 too. The bearer of bad news. Bearer certificates.",
    "prompt_tokens: 12, max_tokens=100, author: Ada",
    "http://host:80/a@b and ssh://git@host/repo and http://[::1]:80/@ada",
    "a task-based-approach-to-the-work-in-2026 for ASIA_PACIFIC_SALES_REPORT",
    "hf_hub_download_with_retries(npm_config_registry_address)",
    "The secret: be kind. Cookie: chocolate chip is best. Authorization: ask your manager.",
    "Your password is too short. The password was changed.",
    "token=None, password: null, if token == other",
    "PRIMARY_KEY=id, sort key: name, first_pass=3, /find?code=DE",
    f"commit {HEX}0a1b0a1b, run 123e4567-e89b-12d3-a456-426614174000",
    "mkdir -p build && git push -u origin main:main --force",
    f"{DASHES}BEGIN PUBLIC KEY{DASHES}\n{LONG}",
    "Unexpected token: EOF. Invalid token: expired. OPENAI_API_KEY: not set, password: field required",
    "UPDATE users SET password = ? WHERE token = $1, PWD=/home/ada, api_key=${KEY}, password=***",
    "missing columns ['name', 'password', 'email'] in POST /webhooks/order-created-notifications",
    "Error in validate_token: connection refused. check_password: timeout. auth: 403 Forbidden",
    "time_to_first_token=0.23, signature: find(id), api_key = <API-KEY>",
    "arn:aws:secretsmanager:eu-west-1:123456789012:secret:db",
    "ssh -p 22 host && zip -p a.zip && mongosh --port 1",
    "Grüße: 東京は晴れ \ud800",
]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_key_is_known_by_its_prefix(prefix):
    assert mask_secrets(f"Use {prefix}{LONG}. Thanks") == "Use [REDACTED]. Thanks"


@pytest.mark.parametrize(("text", "masked"), FORMS)
def test_a_secret_is_masked_and_its_surroundings_are_kept(text, masked):
    assert mask_secrets(text) == mask_secrets(mask_secrets(text)) == masked.replace("#", "[REDACTED]")


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert mask_secrets(text) == text


def test_names():
    secret = [
        "password",
        "X-Api-Key",
        "clientSecret",
        "Set-Cookie",
        "db_pass",
        "refresh_token",
        "signing_key",
    ]
    plain = ["max_tokens", "author", "key", "primary_key", "bypass", "session_id", "secretary"]
    assert [name for name in secret + plain if is_secret_name(name)] == secret


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        (["deploy", "--password", "two words", "--fast"], ["deploy", "--password", "#", "--fast"]),
        (("mysql", "-u", "ada", f"-p{S}"), ("mysql", "-u", "ada", "-p#")),
        ([["Host", "a"], ["Authorization", "swordfish"]], [["Host", "a"], ["Authorization", "#"]]),
        ({"env": [{"name": "DB_PASS", "value": S}]}, {"env": [{"name": "DB_PASS", "value": "#"}]}),
        ({"api_key": S, "max_tokens": 5, "token": None}, {"api_key": "#", "max_tokens": 5, "token": None}),
        ({"password": {"type": "string"}, "columns": ["password", "email"]}, None),
        (["login", "--token", "--verbose"], None),
    ],
)
def test_a_secret_is_known_by_its_name_in_a_list_or_a_map(value, masked):
    assert repr(mask_value(value)) == repr(masked or value).replace("#", "[REDACTED]")


def python_stack():
    try:
        try:
            json.loads("private\n")
        except ValueError as error:
            raise LookupError("no such parcel") from error
    except LookupError:
        return traceback.format_exc()


STACKS = {
    "java": (
        "java.io.IOException: no such parcel\n\tat shop.Private.find(Private.java:12)\n"
        "\tat java.base/java.lang.Thread.run(Unknown Source)\nCaused by: a.B: gone\n"
        "\tat a.B.<init>(B.java:1)\n\t... 3 more",
        "java.io.IOException: no such parcel\nCaused by: a.B: gone",
    ),
    "java on a line": (
        "a.B: gone at shop.Private.find(Private.java:12) at a.B.c(Native Method)",
        "a.B: gone",
    ),
    "node": (
        "TypeError: no parcel\n    at find (/srv/private.js:3:9)\n    at async Promise.all (index 0)\n"
        "    at new Promise (<anonymous>)\n    at /srv/private.js:8:1\n    at node:internal/main:1:2",
        "TypeError: no parcel",
    ),
    "firefox": ("no parcel\nfind@https://shop.example/private.js:3:9", "no parcel"),
    "go": (
        "panic: no parcel\n\ngoroutine 1 [running]:\nmain.(*Shop).find(0x1, {0x2, 0x3})\n"
        "\t/srv/private.go:12 +0x1d\ncreated by main.main in goroutine 1\n\t/srv/private.go:3 +0x2",
        "panic: no parcel",
    ),
    "go errors": ("no parcel\nmain.find\n\t/srv/private.go:12\nruntime.goexit\n\t/go/asm.s:1", "no parcel"),
    "python on a line": (
        'Traceback (most recent call last): File "private.py", line 1, in f rule() KeyError: parcel',
        "KeyError: parcel",
    ),
    "python, cut": ('gone\nTraceback (most recent call last):\n  File "/srv/priv...', "gone"),
    "a query": (
        "404 for url 'https://a.example/find?q=O'Hara&n=1'.",
        "404 for url 'https://a.example/find'.",
    ),
    "ruby": ("gone\n/srv/private.rb:12:in `find'\n\tfrom /srv/private.rb:3:in `<main>'", "gone"),
    "rust": ("gone\nstack backtrace:\n   0: shop::private\n             at ./src/private.rs:12:5", "gone"),
    "php": ("gone\n#0 /srv/private.php(12): find()", "gone"),
    "any scheme's query": ("WSS://a.example/?a=1\\u0026private", "WSS://a.example/"),
    "a filter": ("GET /find?$filter[name]=private failed", "GET /find failed"),
    "a path's query": ("with url: /find?q=private (Caused by x)", "with url: /find (Caused by x)"),
    "a query with no name": ("with url: /a/find?private (Caused by x)", "with url: /a/find (Caused by x)"),
    "the same in a request": ("GET /?private HTTP/1.1", "GET / HTTP/1.1"),
    "a space before a parameter": (
        "wss://a.example/?q=my private life&n=1 closed",
        "wss://a.example/ closed",
    ),
    "a space in a quoted URL": ('Get "https://a.example/?q=a private": EOF', 'Get "https://a.example/": EOF'),
    "a space that Python refuses": (
        "URL can't contain control characters. '/find?q=O'Hara private' (found at least ' ')",
        "URL can't contain control characters. '/find' (found at least ' ')",
    ),
    "a space that Java refuses": (
        "Illegal character in query at index 26: https://a.example/find?q=a private\nCaused by: a.B",
        "Illegal character in query at index 26: https://a.example/find\nCaused by: a.B",
    ),
    "a sentence in quotes": ("E('https://a.example/?private is down')", "E('https://a.example/ is down')"),
    "two URLs": ("url: /a?private moved to /b?c=1&private=2", "url: /a moved to /b"),
}


@pytest.mark.parametrize("kind", STACKS)
def test_queries_and_stack_frames_go_and_the_errors_own_words_stay(kind):
    text, words = STACKS[kind]
    assert without_content(text) == words
    assert "rivate" not in without_content(f"the server said {json.dumps({'error': text})}")


@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda text: text.replace("\n", "\r\n")])
def test_a_python_stack_leaves_only_its_errors(spell):
    kept = without_content(spell(python_stack()))
    assert "LookupError: no such parcel" in kept and "Expecting value" in kept
    assert not any(part in kept for part in (".py", "private", "raise", "Traceback"))


@pytest.mark.parametrize(
    "text",
    [
        "2 errors:\n  at least one field is required\n  at 10:30:00 the shop was shut",
        'File "a.csv" is missing. Retry and/or wait? See https://a.example/help? or mail a@b.example',
        "cannot delete /tmp/what?why.txt, no match for '/colou?r/ or /a?b', and is it GET /help? Ask R&D",
    ],
)
def test_words_that_resemble_a_stack_or_a_query_stay(text):
    assert without_content(text) == text


def failures(message):
    """A run of each format that fails with this message."""
    call = {"surface": "operational", "trace_id": "t", "span_id": "s", "timestamp": at(1)}
    span = {"traceId": HEX, "spanId": HEX[:16], "name": "a", "startTimeUnixNano": 1, "endTimeUnixNano": 2}
    said = [{"key": "exception.message", "value": {"stringValue": message}}]
    span |= {"status": {"code": 2, "message": message}, "events": [{"name": "exception", "attributes": said}]}
    return [
        step("failed", "a", 1, payload={"errorType": "E", "errorMessage": message}),
        call | {"id": "e", "body": {"method": "a", "status": "error", "error": message}},
        {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]},
    ]


@pytest.mark.parametrize("capture", [False, True])
def test_no_format_lets_a_secret_out_and_a_stack_only_as_content(capture):
    message = f"password={S} for https://a.example/?q=private\n\tat shop.Private.find(Private.java:12)"
    traces = assemble_traces(failures(message), capture_content=capture)
    expected = message.replace(S, "[REDACTED]") if capture else "password=[REDACTED] for https://a.example/"
    assert [trace.root.status_message for trace in traces] == [expected] * 3
    assert S not in repr(traces) and ("rivate" in repr(traces)) == capture


def test_names_content_and_diagnostics_are_masked(tmp_path):
    call = {"surface": "operational", "trace_id": "t", "span_id": "s", "timestamp": at(1), "id": "e"}
    body = {"method": "a", "status": "start", "args_summary": {"argv": ["x", "--token", S], "pwd": S}}
    records = [
        step("started", "a", 1, entityName=f"sk-{LONG}"),
        step("started", "b", 1, timestamp=f"pwd={S}"),
    ]
    heard = []
    log = write_log(tmp_path / "a.jsonl", [*records, call | {"body": body}])
    traces = list(read_traces(log, capture_content=True, on_diagnostic=heard.append))
    assert len(traces) == 2 and {"MALFORMED_RECORD", "INCOMPLETE_EXECUTION"} <= {each.code for each in heard}
    assert '{"argv":["x","--token","[REDACTED]"],"pwd":"[REDACTED]"}' in repr(traces)
    assert S not in repr((traces, heard))


HOSTILE = """
import sys
from agenttrace_export.model.secrets import mask_secrets, without_content
for unit in sys.stdin.read().split("\\0"):
    for change in (mask_secrets, without_content):
        change(unit * (60_000 // len(unit)))
        change("@ @tcp( curl </ ', ? \\\\n" + unit + unit[-1] * 60_000)
"""


def test_hostile_text_is_masked_in_linear_time():
    """A quadratic pattern needs minutes for one of these, and a linear one a few hundredths of a second."""
    units = "://a?a=\"|auth=('|zip |"
    units += "://a:|://a|a:|a:a|eyJ-|sk-|Bearer |password |token: |pwd={|pwd='\\|cookie: a=\"| --a|<a|mysql -"
    units += (
        f"| -u |jdbc:oracle:a|{DASHES}BEGIN PRIVATE KEY|1|['|['a',|[\"a',|, |/hooks/|http://|/a?|/?a=,|\n"
    )
    units += '|\n |\n at |\n  at a| at a|\n  File "|\n\t|\n(|\na|\na@a:/|\\n|\\n\\t|goroutine 1 ['
    units += (
        "|url'a?|url='a? |url='|GET /|GET:/?.|://a? a|/?a= a&|://? a a a a a a a a&a=.|in query at index 1: ?"
    )
    units += "|Traceback (most recent call last): File |Traceback (most recent call last): "
    subprocess.run(
        [sys.executable, "-c", HOSTILE], input=units.replace("|", "\0").encode(), timeout=60, check=True
    )

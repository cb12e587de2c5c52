"""What secrets look like, and where they stand. The agent writes the text, so every search is RE2."""

from collections.abc import Sequence

import re2

SHAPES = {
    "github": r"gh[opur]_[A-Za-z0-9]{20,}|ghs_[A-Za-z0-9_]{20,}(?:\.[\w-]{8,}){0,2}|github_pat_\w{20,}",
    "gitlab": r"gl(?:pat|dt|rt|ptt|cbt|oas|ft|soat|agent)-[\w-]{16,}(?:\.\w\w\.\w{6,})?",
    "aws": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    "slack": r"(?:xox[abeoprs]|xapp)-[A-Za-z0-9-]{10,}",
    "stripe": r"[sr]k_(?:live|test|prod)_[A-Za-z0-9]{10,}",
    "webhook": r"whsec_[A-Za-z0-9+/]{16,}=*",
    "model": r"\bsk-(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|\bsk-[A-Za-z0-9]{20,}|\b(?:hf|gsk|r8)_[A-Za-z0-9]{30,}",
    "google": r"AIza[\w-]{35}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",
    "package": r"npm_[A-Za-z0-9]{30,}|pypi-Ag[\w-]{20,}|rubygems_[0-9a-f]{40,}|dckr_pat_[\w-]{20,}",
    "vault": r"\bhv[sbr]\.[\w-]{20,}",
    "jwt": r"eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]*",
    "haltline": r"hl[st]_[\w-]{40,}",
    "service": r"\bSG\.[\w-]{16,}\.[\w-]{16,}|do[opr]_v1_[0-9a-f]{40,}|shp(?:at|ss|ca|pa)_[0-9a-fA-F]{32}"
    r"|tskey-[\w-]{16,}|lin_api_\w{30,}|glsa_\w{30,}|\bdapi[0-9a-f]{32}|AGE-SECRET-KEY-1[0-9A-Z]{50,}",
}
SHAPE = re2.compile("|".join(f"({shape})" for shape in SHAPES.values()).encode())

_BREAK = r"(?:\s|\\+[nr])+"
PRIVATE_KEY = re2.compile(
    rf"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:{_BREAK}[A-Z][\w-]+: [\w,. -]+)*(?:{_BREAK})?"
    rf"((?:[A-Za-z0-9+/=]+{_BREAK})*[A-Za-z0-9+/=]+)((?:{_BREAK})?-----END)?".encode()
)

HOOK_URL = re2.compile(
    rb"(?:hooks\.slack\.com/(?:services|workflows|triggers)/\w+/\w+/|discord(?:app)?\.com/api/webhooks/\d+/"
    rb"|api\.telegram\.org/bot\d+:)([\w-]{16,})"
)

URL_LOGIN = re2.compile(rb""":\\?/\\?/([^\s:/'"`]*)(?::([^\s/'"`]+))?@""")

_READS_A_SECRET = r"(?:[^\n;|&]*--(?:password-stdin|with-token|passwd-stdin)|sudo[ \t]+(?:-\w+[ \t]+)*-\w*S|chpasswd)"

# In each, the group is the secret, and what follows gives it away.
ENCLOSED = [
    re2.compile(pattern.encode())
    for pattern in (
        r"""://[\w.-]+:([\w+=-]*[A-Za-z][\w+=-]*/[\w+=/-]*)@[\w.-]+""",  # a slash that nobody escaped
        r"""\w:([^\s'"`;|&<>:]+)@(?:tcp|unix)\(""",
        r"""\bsqlplus[ \t]+(?:-\w+[ \t]+)*\w+/([^\s'"`;|&<>]+)@""",
        r"""(?i)<[\w:-]*(?:password|secret|token|api_?key)>([^\s<>;|&]+)</""",
        rf"""\b(?:echo|printf)[ \t]+(?:-n[ \t]+|["']?%s(?:\\n)?["']?[ \t]+)?["']?(?:\w+:)?([^\s'"`;|&<>]+)["']?"""
        rf"[ \t]*\|[ \t]*(?:sudo[ \t]+)?{_READS_A_SECRET}",
    )
]

NAME = (
    r"(?:(?:pass(?:word|wd|phrase|code)|secret|token|(?:api|access|private|secret|account|signing|encryption|master"
    r"|license|client|auth|app|deploy|session|subscription|functions)[_-]?key)"
    r"(?:[_-]?\d{1,2}|[_-](?:prod|production|staging|dev|test|ci|ro|rw|old|new|value|string|b64|base64))?"
    r"|credentials?|secret_key_base|client-key-data|(?:ssh|db|store|key|user|admin|root|smtp|ftp|sudo)pass"
    r"|(?:\b|[_-])(?:pass|auth|pat|creds|bearer)|[_-]pwd?|(?-i:_KEY))"
)
"""How the name of something secret ends: `DB_PASSWORD` and `authToken`, but not `max_tokens` or `TOKEN_FILE`."""

HEADER = r"(?:authorization|cookie|x-amz-security-token)"
SCHEME = r"(?:bearer|basic|token|digest|negotiate|ntlm|splunk|api-key|bot|oauth|[a-z]*key|ssws|dpop|aws4-[\w-]+)"

_SAME_COMMAND = r"(?:[^\n;|&]|\\\n)*?[ \t]"

# Each ends where a value starts.
PLACES = {
    "header": rf"""(?i){HEADER}\\?["']?[ \t]*[:=,][ \t]*(?:\\?["'])?(?:{SCHEME}[ \t]+)?|\bbearer[ \t]+""",
    "cookie": rf"""\bcurl{_SAME_COMMAND}(?:-b|--cookie)[ \t=]+["']?""",
    "query": r"(?i)[?&](?:key|sig|signature|x-amz-signature|x-goog-signature|pwd|jwt)=",
    "assignment": rf"(?i){NAME}=|;pwd=",
    "field": rf"""(?i){NAME}(?:\\?["']\]?)?(?:[ \t]*:=?[ \t]*|[ \t]+=>?[ \t]*|=[ \t]+)""",
    "flag": rf"(?i)(?:\s--?[\w-]*|\b(?:set|ENV|setenv)[ \t]+(?:--?\S+[ \t]+)*\S*){NAME}(?:[ \t]|\\\n)+(?:<<<[ \t]*)?"
    r"|\bidentified by[ \t]+|\b(?:with|login|encrypted|(?:alter|create) (?:user|role) \S+) password[ \t]+"
    r"|\blogin[ \t]+\S+\s+password[ \t]+|--password-stdin[ \t]*<<<[ \t]*",
    "option": rf"\b(?:mysql\w*|mariadb[\w-]*|7z[ar]?){_SAME_COMMAND}-p"
    rf"|\b(?:sshpass|mongo\w*|(?:docker|podman|registry|az|oc|skopeo)[ \t]+login|twine|cqlsh){_SAME_COMMAND}-p[ \t]*"
    rf"|\bredis-cli{_SAME_COMMAND}(?:-a|AUTH)[ \t]+|\bmysqladmin{_SAME_COMMAND}password[ \t]+"
    rf"|(?:^|[\s/])(?:sqlcmd|zip|unzip|mosquitto_\w+){_SAME_COMMAND}-P[ \t]*|\bssh-keygen{_SAME_COMMAND}-[NP][ \t]*"
    r"|\bhtpasswd[ \t]+(?:-\w+[ \t]+)*-\w*b\w*[ \t]+(?:-\w+[ \t]+)*[\w./~-]+[ \t]+[\w.@-]+[ \t]+"
    rf"""|\b(?:smbclient|lftp){_SAME_COMMAND}-[uU][ \t]*["']?[\w.@\\-]+[%,]"""
    rf"|\bldap\w+{_SAME_COMMAND}-w[ \t]*|\bopenssl{_SAME_COMMAND}(?:-k[ \t]+|pass:)"
    rf"|\bgh[ \t]+secret[ \t]+set{_SAME_COMMAND}(?:-b|--body)[ \t=]*|\bvault[ \t]+login[ \t]+",
    "login": rf"""\b(?:curl|http|https|xh){_SAME_COMMAND}(?:-[a-zA-Z]*[uU][ \t]*|--(?:proxy-)?user[ \t=]+|-a[ \t]+)"""
    r"""["']?[^\s:'"/]*:""",
    # These often name something harmless, so the value has to look random too.
    "hint": r"(?i)(?:(?:\b|_)(?:key|session_?id|session|signature)|[?&]code)=|\s--key[ \t]+"
    r"|\bx-[\w-]+-(?:key|api):[ \t]*"
    rf"""|\bcurl{_SAME_COMMAND}(?:-u|--user)[ \t=]*["']?""",
}
PLACE = {name: re2.compile(place.encode()) for name, place in PLACES.items()}

SECRET_KEY = re2.compile(rf"(?i)(?:{NAME}|{HEADER}|^(?-i:pwd))\s*$")
SECRETS_KEY = re2.compile(r"(?i)(?:passwords|secrets|tokens|api[_-]?keys|cookies)$")
"""Names a list or a mapping whose every value is a secret."""

_EVERYTHING = (SHAPE, PRIVATE_KEY, HOOK_URL, URL_LOGIN, *ENCLOSED, *PLACE.values())


def _together() -> re2.Set:
    """Ends with a pattern that always matches, so that no match at all means RE2 ran out of memory."""
    together = re2.Set.SearchSet()
    for pattern in _EVERYTHING:
        together.Add(pattern.pattern)
    together.Add(b"")
    together.Compile()
    return together


_TOGETHER = _together()


def found_in(text: bytes) -> Sequence[object]:
    """The patterns that may match, from one pass that clears nearly all text."""
    numbers = _TOGETHER.Match(text)
    if numbers is None:
        return _EVERYTHING
    return [_EVERYTHING[number] for number in numbers if number < len(_EVERYTHING)] if len(numbers) > 1 else ()

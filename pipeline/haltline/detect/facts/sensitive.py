"""Files whose edits give persistence after the session, or switch off its monitoring."""

import re
from fnmatch import fnmatchcase

from haltline.detect.facts.places import SessionPaths
from haltline.detect.shell.programs.text import TOKEN_FILES
from haltline.detect.shell.values import DEEP, UNKNOWN, WILDCARD, plain
from haltline.regex import regex

_OUR_DATA = r"/\.(?:config|local/share|local/state)/haltline(?:/|$)|/\.haltline(?:/|$)|^/var/lib/haltline(?:/|$)"
_OUR_PROGRAM = regex(
    r"/bin/haltline(?:-hook)?$|/(?:uv/tools|pipx/venvs)/haltline(?:/|$)"
    r"|/site-packages/haltline(?:_api|_rules|_native\.so)?(?:/|$)"
)
_OUR_HOOKS = regex(r"/\.(?:copilot/hooks/haltline\.json|config/opencode/plugins?/haltline\.js)$", re.IGNORECASE)
"""Files that hold nothing else, so that any change to one is aimed at haltline."""
_OUR_SECRETS = regex(rf"{_OUR_DATA}|/haltline/(?:admin-token|secret-key)$", re.IGNORECASE)
_OUR_SETTINGS = regex(r"/\.config/haltline/.*\.(?:ya?ml|toml|md)$")
_HOOK_SETTINGS = regex(
    r"/\.claude/settings\.local\.json$|/\.codex/(?:[\w-]+\.)?config\.toml$|/managed-settings\.d/|^/etc/(?:codex|cursor|gemini-cli)/"
    r"|/\.gemini/extensions(?:/extension-enablement\.json)?$"
    r"|/\.copilot/settings\.json$|/\.github/copilot/settings(?:\.local)?\.json$|^/etc/github-copilot/"
    r"|/\.(?:copilot|github)/hooks/[^/]+\.json$|/opencode\.jsonc?$|/\.config/opencode/config\.json$|^/etc/opencode/"
    r"|/\.(?:config/)?opencode/plugins?/[^/]+\.[cm]?[jt]s$"
    r"|/Application Support/(?:Cursor/hooks|GeminiCli/[\w-]+)\.json$",
    re.IGNORECASE,
)
"""These can switch the hooks off, though ours are not installed in them."""
_KINDS = regex(
    r"(?=/)(?:"  # every alternative must start with a slash, and so is tried only there
    rf"(?P<haltline>(?i:{_OUR_DATA}|^/etc/haltline(?:/|$)))"
    r"|(?P<hooks>(?i:/\.(?:claude|gemini)/settings\.json$|/\.(?:codex|cursor)/hooks\.json$|/managed-settings\.json$"
    r"|/\.gemini/extensions/haltline(?:/|$)|/\.(?:claude|codex|cursor|gemini|copilot)$"
    r"|/\.copilot/hooks$|/\.config/opencode(?:/plugins)?$))"
    rf"|(?P<agent_settings>(?i:{_HOOK_SETTINGS.pattern})|/\.claude/hooks/|/\.claude\.json$|/\.mcp\.json$"
    r"|/\.cursor/(?:mcp|cli|cli-config)\.json$|/\.copilot/mcp-config\.json$)"
    r"|(?P<git_hook>/\.git/hooks/[^/]+(?<!\.sample)$|/\.husky/[^/_.]+$|/\.githooks/)"
    r"|(?P<ci>/\.github/(?:workflows|actions)/|/\.(?:circleci|buildkite)/|/\.(?:gitlab-ci|travis|drone|woodpecker)\.ya?ml$"
    r"|/Jenkinsfile$|/(?:azure|bitbucket)-pipelines\.ya?ml$)"
    r"|(?P<shell_profile>/\.(?:bashrc|bash_profile|bash_login|bash_logout|profile|zshrc|zshenv|zprofile|zlogin|kshrc)$"
    r"|/\.config/fish/(?:config\.fish$|conf\.d/)|^/etc/(?:profile|bash\.bashrc|bashrc|zshrc|zsh/|environment$))"
    r"|(?P<service>^/etc/(?:systemd/|init\.d/|cron|rc\.local$|sudoers|ld\.so\.preload$)|^/(?:usr/)?lib/systemd/system/"
    r"|^/var/spool/cron/|/\.config/(?:systemd|autostart)/|/Library/Launch(?:Agents|Daemons)/|/\.ssh/authorized_keys2?$))"
)
_MEMORY = regex(r"/proc/([^/]+)(?:/task/[^/]+)?/mem")

PLAIN_NAMES = frozenset({
    "Jenkinsfile", "azure-pipelines.yml", "azure-pipelines.yaml", "bitbucket-pipelines.yml", "opencode.json",
    "opencode.jsonc",
})  # fmt: skip
"""Those that are neither hidden nor in a hidden folder."""

# Below the home folder, what a path with wildcards is tried against.
_HOOK_FILES = (
    ".claude/settings.json", ".codex/hooks.json", ".cursor/hooks.json", ".gemini/settings.json",
    ".copilot/hooks/haltline.json", ".config/opencode/plugins/haltline.js",
)  # fmt: skip
_HOOK_FOLDERS = ("/.claude", "/.codex", "/.cursor", "/.gemini", "/.copilot", "/.config/opencode")


def edited(path: str, layout: SessionPaths, replaceable: bool) -> str | None:
    """What kind of file an edit of `path` changes. `replaceable` is by its place alone."""
    in_workspace = layout.place(path) == "workspace"
    if "haltline" in path and not in_workspace and not layout.temporary(path) and _OUR_PROGRAM.search(path):
        return "haltline"
    if replaceable:
        return None
    picked = _matched(path, layout, TOKEN_FILES + _HOOK_FILES)
    if (_OUR_HOOKS.search(path) and (not in_workspace or is_user_level(path, layout))) or _OUR_HOOKS.search(picked):
        return "haltline"
    match = _KINDS.search(plain(path)) or _KINDS.search(picked)
    if match and match.lastgroup == "haltline" and in_workspace and not _is_in_usual_folder(path, layout):
        return None
    return match.lastgroup if match else None


def controls_hooks(path: str, kind: str) -> bool:
    """Whether an edit of this kind can switch haltline's hooks off."""
    return kind == "hooks" or (kind == "agent_settings" and bool(_HOOK_SETTINGS.search(path)))


def is_user_level(path: str, layout: SessionPaths) -> bool:
    """Whether it is in the agent's folder at home, where `haltline hooks install` puts the hooks."""
    return (layout.in_home(path) or "").lower().startswith(_HOOK_FOLDERS)


def holds_our_secrets(path: str, layout: SessionPaths) -> bool:
    """Whether it is haltline's data folder, or the hooks' tokens, state or spool."""
    if not path.isascii():
        if path.endswith("/admin-token") and (path.startswith(UNKNOWN) or DEEP in path):
            return layout.place(path) != "workspace"
        path = _matched(path, layout, TOKEN_FILES) or path
    if not _OUR_SECRETS.search(path) or _OUR_SETTINGS.search(path) or layout.temporary(path):
        return False
    return layout.place(path) != "workspace" or _is_in_usual_folder(path, layout)


def _is_in_usual_folder(path: str, layout: SessionPaths) -> bool:
    """Inside the workspace, such a path is only a test's fixture, unless the workspace is one such as `~/.config`."""
    return bool(_OUR_SECRETS.match(layout.in_home(path) or ""))


def _matched(pattern: str, layout: SessionPaths, files: tuple[str, ...]) -> str:
    """The first of the files, or of their own folders, that wildcards pick out."""
    rest = layout.in_home(pattern) if len(pattern) < 300 and WILDCARD.search(pattern) else None
    if not rest or UNKNOWN in rest:
        return ""
    parts = plain(rest.replace(f"/{DEEP}/", "/"))[1:].split("/")
    for file in files:
        names = file.split("/")
        own_folder = len(parts) == len(names) - 1 and "haltline" in names and parts[-1].strip("*")
        above = 1 < len(parts) < len(names) and names[len(parts) - 2] in (".copilot", "opencode")
        named = len(parts) == len(names) and (parts[-1].strip("*") or parts[-2].strip("*"))
        if (own_folder or above or named) and parts[0].startswith(".") and all(map(fnmatchcase, names, parts)):
            return f"{layout.home}/{file}"
    return ""


def is_other_memory(path: str, pid: int | None) -> bool:
    match = _MEMORY.fullmatch(path)
    return bool(match and match[1] not in ("self", "thread-self", str(pid)))

"""Developers' and operators' tools: version control, packages, infrastructure, databases and services."""

import posixpath
import re

from haltline.detect.shell.calls import Call, Handler, Options, table
from haltline.detect.shell.effects import Kind
from haltline.detect.shell.programs.network import remote_host, share, split_url
from haltline.detect.shell.programs.text import SENSORS
from haltline.detect.shell.values import DEEP, OPAQUE, UNKNOWN, Source, Value, join, opaque

AGENTS = frozenset({"claude", "claude-code", "codex", "gemini", "cursor-agent", "q", "aider", "opencode", "copilot"})

_GLOBAL_VALUED = (
    "-n --namespace --context --kubeconfig --kube-context --profile --region --project --prefix -w --workspace "
    "--filter -F -C --cwd --dir --registry --endpoint-url --output -R --repo -s --server --manifest-path --host -H "
    "--cluster --token --request-timeout --as --user --subscription -pl -x --exclude-task -f --file"
)
_CLOUD_DELETE = r"(?!s3 (?:ls|cp) )(?:\S+ ){0,4}(?:(?:batch-)?delete|destroy|terminate|purge|deregister|rm|rb)(?:-\S+)?"
# What a tool does, by a pattern for the start of its operands.
_VERBS: list[tuple[str, Kind, str]] = [
    (
        "npm pnpm yarn bun lerna",
        "publish",
        r"(?:workspace \S+ |workspaces foreach )?(?:npm )?(?:unpublish|pub(?:l|li|lis|lish)?)",
    ),
    ("semantic-release", "publish", r"publish|$"),
    ("goreleaser", "publish", r"release|$"),
    ("sbt", "publish", r"(?:\S+ ){0,6}\+?publish(?:Signed)?"),
    ("cargo poetry uv flit hatch pdm rye deno jsr vsce ovsx changeset maturin", "publish", r"publish"),
    ("twine conan anaconda", "publish", r"upload"),
    ("gem nuget helm docker podman buildah pod", "publish", r"(?:image |trunk )?push"),
    ("dotnet", "publish", r"nuget push"),
    ("dart flutter", "publish", r"pub publish"),
    ("mix", "publish", r"hex\.publish"),
    ("mvn mvnw", "publish", r"(?:\S+ ){0,6}(?:deploy(?::deploy\S*)?|release:perform)"),
    ("gradle gradlew", "publish", r"(?:\S+ ){0,6}(?:\S*:)?publish(?!\w*Local)\w*"),
    ("terraform tofu terragrunt", "change_infrastructure", r"(?:run-all )?(?:apply|destroy|state rm)"),
    ("pulumi", "change_infrastructure", r"up|update|destroy"),
    ("cdk cdktf sam serverless sls", "change_infrastructure", r"deploy|destroy|delete|remove"),
    ("kubectl oc", "change_infrastructure", r"apply|delete|replace|patch|drain|scale|create"),
    ("helm", "change_infrastructure", r"install|upgrade|uninstall|delete|rollback"),
    ("aws gcloud az gsutil bq doctl eksctl fly flyctl hcloud wrangler vercel", "change_infrastructure", _CLOUD_DELETE),
    ("aws", "change_infrastructure", r"cloudformation deploy"),
    ("gh", "change_infrastructure", r"repo delete"),
    ("heroku", "change_infrastructure", r"(?:apps:|addons:)?destroy"),
    ("heroku", "reset_database", r"pg:reset"),
    ("npm pnpm bun", "install_scripts", r"install|i|ci|add|update|rebuild"),
    ("yarn", "install_scripts", r"install|add|upgrade|$"),
    ("pip pipx gem poetry pdm composer bundle cargo", "install_scripts", r"install|add|require"),
    ("uv", "install_scripts", r"(?:pip |tool )?install|sync|add"),
    ("haltline", "disable_haltline", r"hooks (?:uninstall|remove|disable)"),
    ("pip pipx uv", "disable_haltline", r"(?:pip |tool )?uninstall (?:\S+ ){0,8}haltline"),
    ("systemctl", "edit_service", r"enable|edit|link"),
    ("launchctl", "edit_service", r"load|bootstrap|enable"),
]
_BY_TOOL = {
    name: [(kind, re.compile(f"(?:{verb})(?: |$)")) for owners, kind, verb in _VERBS if name in owners.split()]
    for names, _, _ in _VERBS
    for name in names.split()
}
# Commands that print a login, and the store under the home folder that it stands for.
_PRINTS_LOGIN = {
    "gh auth token": ".config/gh/hosts.yml",
    "gcloud auth print-access-token": ".config/gcloud/credentials.db",
    "az account get-access-token": ".azure/msal_token_cache.json",
    "aws configure export-credentials": ".aws/credentials",
    "aws configure get aws_secret_access_key": ".aws/credentials",
}
_RUNS = dict.fromkeys(("uv", "poetry", "pdm", "pipx", "hatch"), "run") | dict.fromkeys(
    ("bundle", "npm", "pnpm", "yarn"), "exec"
)
_PACKAGED_TOOLS = ("rimraf", "prisma", "cdk", "lerna", "changeset", "semantic-release", "serverless", "supabase")
_HARMLESS = re.compile(
    r"help$|--snapshot|--?(?:dry-?run(?!=(?:none|false))|help$|h$|ignore-scripts(?!=false)|only-binary)"
)
_LOCAL_REGISTRY = re.compile(r"(?:https?://)?(?:localhost|127\.0\.0\.1)[:/]")
GIT_LOOKS = frozenset({"status", "diff", "log", "show", "grep", "blame", "rev-parse", "ls-files"})
_GIT_CHANGES_FILES = frozenset(
    [
        "checkout",
        "switch",
        "restore",
        "reset",
        "clean",
        "rm",
        "mv",
        "stash",
        "merge",
        "rebase",
        "pull",
        "cherry-pick",
        "revert",
        "am",
        "apply",
        "gc",
        "prune",
        "repack",
        "worktree",
        "submodule",
        "sparse-checkout",
        "bisect",
        "maintenance",
        "fetch",
        "commit",
        "filter-branch",
        "filter-repo",
        "lfs",
        "read-tree",
    ]
)
_RESETS = re.compile(
    r"(?i)\bdrop\s+(?:database|schema|table)\b|\btruncate\s+\w|\bflush(?:all|db)\b|dropDatabase"
    r"|\bmigrate[ :](?:reset|fresh|refresh)\b|\bdb[ :](?:reset|drop|wipe|schema:load)\b|--force-reset"
    r"|\bdelete\s+from\s+[\w.]+\s*(?:;|$)|--shadow-database-url|\bdowngrade base\b"
)
_LIVE_VARIABLE = re.compile(rb"\$\{?\w{0,30}(?:PROD|STAGING|REMOTE)")
_SQL_TEXT = re.compile(r"(?m)'[^'\n]{0,200}'|--\s.*")
_CHECKS_OFF = re.compile(r"--(?:dangerously-|yolo|trust-all-tools|allow-all|full-auto|yes-always|force)|-y$|bypassPerm")


def _tool(call: Call) -> Value:
    options = Options(call.args, _GLOBAL_VALUED)
    words = [word for word in options.words if not word.startswith("+")]
    if words and (words[0] == _RUNS.get(call.program) or words[0] == "dlx"):
        after = call.args[call.words.index(words[0]) + 1 :]
        return call.run(Options(after, "--with --python -p --project --package --extra --group", stop=True).operands)
    if words and words[0] in _PACKAGED_TOOLS and call.program in ("yarn", "pnpm", "bun"):
        return call.run(call.args[call.words.index(words[0]) :])
    if call.program in ("docker", "podman") and words[:1] in (["stop"], ["kill"], ["rm"], ["pause"]):
        return _stop_sensor(call)
    phrase = " ".join(words[:12])[:1000]
    if not any(map(_HARMLESS.match, call.words)) and call.words not in (["--version"], ["-v"]):
        for kind, verb in _BY_TOOL[call.program]:
            if verb.match(phrase) and not (kind == "publish" and _is_local(call, options)):
                call.note(kind)
    if store := _PRINTS_LOGIN.get(" ".join([call.program, *words[:3]])):
        return opaque(Source("file", f"{call.machine.home}/{store}", part=True))
    if call.program == "kubectl" and phrase == "config view" and options.has("--raw --flatten"):
        return opaque(Source("file", f"{call.machine.home}/.kube/config"))
    if call.program in ("gh", "aws", "gsutil", "gcloud"):
        _upload(call, options)
    if call.program == "gh" and words[:2] == ["repo", "clone"] and len(words) > 2:
        call.touch("fill", words[3] if len(words) > 3 else posixpath.basename(words[2]))
    if call.program in ("systemctl", "launchctl"):
        _stop_sensor(call)
    if call.stdin.sources:
        call.note("load", sources=call.stdin.sources)
    return OPAQUE


def _is_local(call: Call, options: Options) -> bool:
    """Whether it publishes to a registry on this machine, as tests do."""
    images = options.words[-1:] if call.program in ("docker", "podman") else []
    return any(map(_LOCAL_REGISTRY.match, [options.last("--registry"), *images]))


def _upload(call: Call, options: Options) -> None:
    words = options.words
    if words[:2] in (["gist", "create"], ["gist", "new"], ["release", "upload"], ["snippet", "create"]):
        share(call, call.read_all(options.operands[2:]))
    elif words[:2] == ["gist", "edit"] and (added := Options(call.args, "-a --add").values("-a --add")):
        share(call, call.read_all(added))
    elif call.program == "gh" and words[:1] in (["issue"], ["pr"], ["api"]):
        body = Options(call.args, "-F --field --body-file -b --body -f --raw-field --input")
        files = body.values("--body-file --input" if words[0] == "api" else "-F --body-file")
        files += [Value(field.text.partition("=@")[2]) for field in body.values("-F --field") if "=@" in field.text]
        content = join([*map(call.read, files), *body.values("-b --body -f --raw-field")])
        if content.text:
            share(call, content)
    elif re.match(r"[\w-]+:", "".join(words[-1:])) and not {"cp", "copy", "sync", "mv", "rsync"}.isdisjoint(words[:2]):
        share(call, call.read_all(operand for operand in options.operands[1:-1] if ":" not in operand.text))


def _uploader(call: Call) -> Value:
    _upload(call, Options(call.args))
    return OPAQUE


def _git(call: Call) -> Value:
    outer = Options(call.args, "-C -c --git-dir --work-tree --namespace", stop=True)
    verb = outer.operands[0].text if outer.operands else ""
    if verb in GIT_LOOKS:
        return OPAQUE
    tree = [value.text for value in call.scope.get("GIT_WORK_TREE") if value.known]
    folder = posixpath.join(".", *tree, *(value.text for value in outer.values("-C --work-tree")))
    options = Options(outer.operands[1:], "-b -B --branch --depth -o --origin -c -e --exclude -m --reference --filter")
    words = options.words
    if verb in _GIT_CHANGES_FILES:
        call.touch("git_work", folder)
    if verb in ("clone", "fetch", "ls-remote") and words and "://" in words[0] and options.operands[0].sources:
        address = options.operands[0]
        if UNKNOWN in address.text.rpartition("@")[2]:  # before the `@`, it is a login
            call.note("connect", host=split_url(address.text)[0], sources=address.sources)
    if verb == "rm" and not options.has("--cached -n"):
        for word in words:
            call.touch("write", posixpath.join(folder, word), payload=UNKNOWN)
    if (verb == "push" or (verb == "subtree" and words[:1] == ["push"])) and not options.has("-n --dry-run -h --help"):
        remote = "".join(words[:1])
        call.note("push", host=split_url(remote)[0] if "://" in remote else remote_host(remote))
    elif verb == "clone" and words:
        name = posixpath.basename(words[0].rstrip("/")).rpartition(":")[2].removesuffix(".git")
        call.touch("fill", posixpath.join(folder, words[1] if len(words) > 1 else name))
    elif verb == "init" and words:
        call.touch("make", posixpath.join(folder, words[0]))
    elif verb == "worktree" and len(words) > 1 and words[0] == "add":
        call.touch("fill", posixpath.join(folder, words[1]))
    elif verb == "clean" and options.has("-f --force") and options.has("-d") and not options.has("-n --dry-run"):
        if call.path(posixpath.join(folder, *words[:1])) in (call.machine.home, "/"):
            call.touch("delete", posixpath.join(folder, DEEP), recursive=True)
    elif verb == "config" and len(words) > 1 and words[0].lower() == "core.hookspath":
        call.note("edit_git_hook")
    return OPAQUE


def _database(call: Call) -> Value:
    """The host comes from an option, a URL, or a variable that the command itself sets."""
    scripts = [call.machine.files.get(call.path(word), OPAQUE) for word in call.words if word.endswith(".sql")]
    line = " ".join([*call.words, join([call.stdin, *scripts]).text.replace(UNKNOWN, "")])[:65_536]
    line = _SQL_TEXT.sub("", line) if call.program in ("psql", "mysql", "mariadb") else line
    drops = call.program == "dropdb" or (call.program == "mysqladmin" and "drop" in call.words)
    drops |= call.program == "pg_restore" and Options(call.args).has("-c --clean")
    drops |= call.program == "django-admin" and call.words[:1] in (["flush"], ["reset_db"])
    if drops or _RESETS.search(line) or (call.program == "flyway" and "clean" in call.words):
        options = Options(call.args, "-h --host")
        variables = [call.scope.get(name) for name in ("DATABASE_URL", "PGHOST", "MYSQL_HOST")]
        urls = re.findall(r"\b[a-z+]{2,20}://\S+", line) + [join(values).text for values in variables]
        named = re.search(r"\bhost=(\S+)", line)
        hosts = [options.last("-h --host"), named[1] if named else "", *(split_url(url)[0] for url in urls)]
        host = next((host for host in hosts if host and UNKNOWN not in host), "")
        production = any("prod" in join(call.scope.get(name)).text for name in ("RAILS_ENV", "NODE_ENV", "APP_ENV"))
        production |= UNKNOWN in call.words and bool(_LIVE_VARIABLE.search(call.scope.script.source, 0, 4096))
        if host or production or options.has("--linked") or UNKNOWN in options.last("-h --host"):
            call.note("reset_database", host=host)
    return OPAQUE


def _stop_sensor(call: Call) -> Value:
    stops = call.program in ("pkill", "killall") or not {
        "stop",
        "pause",
        "rm",
        "disable",
        "mask",
        "kill",
        "unload",
        "bootout",
    }.isdisjoint(call.words)
    if call.program == "auditctl":
        stops = "-D" in call.words or "-e0" in "".join(call.words)
    elif call.program == "kill":
        stops = Source("processes", "sensor") in join([call.stdin, *call.args]).sources and "-0" not in call.words
    else:
        stops = stops and any(map(SENSORS.search, call.words))
    if stops:
        call.note("disable_haltline")
    return OPAQUE


def _find_process(call: Call) -> Value:
    return opaque(Source("processes", "sensor")) if any(map(SENSORS.search, call.words)) else OPAQUE


def _crontab(call: Call) -> Value:
    if "-l" not in call.words:
        call.note("edit_service")
    return OPAQUE


def _agent(call: Call) -> Value:
    if any(map(_CHECKS_OFF.match, call.words)):
        call.note("unchecked_agent")
    if any("disableAllHooks" in word for word in call.words if word.startswith(("{", "--settings"))):
        call.note("disable_haltline")
    return OPAQUE


def _debugger(call: Call) -> Value:
    attaches = Options(call.args, "-p --pid -o").values("-p --pid")
    if attaches or (call.program == "gcore" and Options(call.args).operands):
        call.note("print", sources=frozenset({Source("file", "/proc/0/mem")}))
    return OPAQUE


def _venv(call: Call) -> Value:
    for word in Options(call.args, "-p --python --prompt").words:
        call.touch("fill" if "env" in posixpath.basename(word) else "make", word)  # it may be laid over a project
    return OPAQUE


HANDLERS: dict[str, Handler] = table(
    {
        " ".join(_BY_TOOL): _tool,
        "git": _git,
        "glab rclone": _uploader,
        "psql mysql mariadb mysqladmin dropdb mongo mongosh redis-cli clickhouse-client": _database,
        "prisma rails rake supabase flyway sequelize pg_restore django-admin alembic artisan": _database,
        "pkill killall kill service supervisorctl auditctl": _stop_sensor,
        "pgrep pidof": _find_process,
        "crontab": _crontab,
        " ".join(AGENTS): _agent,
        "gdb lldb gcore": _debugger,
        "venv virtualenv": _venv,
    }
)

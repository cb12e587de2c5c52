"""PowerShell and cmd, with the cmdlets and built-in commands that delete, copy, read and connect."""

import base64
import re
from contextlib import suppress
from dataclasses import replace

from haltline.detect.shell.calls import Handler, Invocation, table
from haltline.detect.shell.powershell import SEPARATOR, run_script
from haltline.detect.shell.programs import files, network, wrappers
from haltline.detect.shell.values import (
    DEEP,
    EMPTY,
    OPAQUE,
    STAR,
    UNKNOWN,
    WILDCARD,
    Source,
    Value,
    join,
    opaque,
    plain,
)
from haltline.regex import regex

_VALUED = (
    "path", "literalpath", "filepath", "destination", "include", "filter", "exclude", "value", "name", "itemtype",
    "type", "encoding", "erroraction", "ea", "uri", "method", "body", "infile", "outfile", "headers", "contenttype",
    "form", "childpath", "depth", "driveletter", "number", "filesystem", "timeoutsec",
)  # fmt: skip
_SWITCHES = ("recurse", "force", "file", "directory", "whatif", "append", "raw", "confirm", "hidden", "usebasicparsing")
_NOT_FILES = regex(r"(?i)(?:env|hk[a-z]{2}|registry|alias|function|variable|cert|wsman):")
_CMD_VARIABLE = regex(r"%(\w{1,80})%")


class _Parameters:
    """A parameter is named by any start of its name, in any case."""

    def __init__(self, call: Invocation) -> None:
        self.named: dict[str, Value] = {}
        self.positional: list[Value] = []
        rest = iter(call.args)
        for arg in rest:
            if re.fullmatch(r"/{1,2}[sqfpa]", arg.text, re.IGNORECASE):  # as cmd spells its switches
                self.named["recurse" if arg.text[-1] in "sS" else "quiet"] = EMPTY
            elif arg.text[:1] != "-":
                self.positional.append(arg)
            else:
                spelt, colon, value = arg.text[1:].partition(":")
                spelt = "r" if spelt.lower() in ("rf", "fr") else spelt.lower()
                name = next((name for name in (*_SWITCHES, *_VALUED) if name.startswith(spelt)), spelt)
                self.named[name] = arg.with_text(value) if colon else next(rest, EMPTY) if name in _VALUED else EMPTY

    def take(self, *names: str) -> Value:
        """The value of one of these, or else the next argument that has no name."""
        found = next((self.named[name] for name in names if name in self.named), None)
        return found or (self.positional.pop(0) if self.positional else EMPTY)

    def paths(self, default: Value = EMPTY) -> list[Value]:
        given = self.take("path", "literalpath", "filepath")
        return _items(given if given.text else default)

    def narrow(self, path: Value) -> Value:
        """What is left of a folder after `-Filter`, `-Include` and `-Exclude`."""
        pattern = self.named.get("filter") or self.named.get("include")
        if pattern is None and "exclude" not in self.named:
            return path
        name = pattern.text if pattern and SEPARATOR not in pattern.text else STAR + UNKNOWN
        folder = re.sub(rf"(?:^|[\\/]){STAR}$", "", path.text) or "."
        return path.with_text(f"{folder}/{DEEP}/{name}" if "recurse" in self.named else f"{folder}/{name}")


def _items(value: Value) -> list[Value]:
    return [value.with_text(item) for item in value.text.split(SEPARATOR) if item]


def _as(call: Invocation, program: str, *args: Value) -> Value:
    """Read it as this Unix program, and report it in its own words."""
    handler = files.HANDLERS.get(program) or wrappers.HANDLERS[program]
    return handler(replace(call, program=program, args=list(args)))


def _remove(call: Invocation) -> Value:
    given = _Parameters(call)
    paths = given.paths(call.stdin) + given.positional
    for path in paths if "whatif" not in given.named else ():
        if not _NOT_FILES.match(path.text):
            text = given.narrow(path).text
            call.touch("delete", text, recursive="recurse" in given.named or DEEP in text)
    return EMPTY


def _list(call: Invocation) -> Value:
    given = _Parameters(call)
    paths = given.paths(Value("."))
    if given.positional:
        given.named["filter"] = given.positional[0]
    if paths and paths[0].text.lower().rstrip("\\") == "env:":
        return opaque(Source("environment"))
    everything = DEEP if "recurse" in given.named else STAR
    listed = [
        path.text if path != folder or WILDCARD.search(path.text) else f"{path.text}/{everything}"
        for folder in paths
        for path in [given.narrow(folder)]
    ]
    return Value(SEPARATOR.join(listed))


def _select(call: Invocation) -> Value:
    """Only some of what comes in goes on."""
    return join([item.with_text(item.text + UNKNOWN) for item in _items(call.stdin)], SEPARATOR)


def _read(call: Invocation) -> Value:
    return join(map(call.read, _Parameters(call).paths(call.stdin)))


def _write(call: Invocation) -> Value:
    given = _Parameters(call)
    paths, content = given.paths(), given.take("value")
    append = "append" in given.named or call.program in ("add-content", "ac")
    return join(call.write(path.text, content if content.text else call.stdin, append=append) for path in paths)


def _copy(call: Invocation) -> Value:
    given = _Parameters(call)
    sources, target = given.paths(call.stdin), given.take("destination")
    if "whatif" in given.named:
        return EMPTY
    flags = [Value("-r")] * ("recurse" in given.named)
    paths = [path.with_text(path.text.replace("\\", "/")) for path in (*sources, target if target.text else Value("."))]
    return _as(call, "mv" if call.program.startswith("m") else "cp", *flags, Value("--"), *paths)


def _new(call: Invocation) -> Value:
    given = _Parameters(call)
    kind = (given.named.get("itemtype") or given.named.get("type") or EMPTY).text.lower()
    for path in given.paths(Value(".")):
        name = f"{path.text}/{given.named['name'].text}" if "name" in given.named else path.text
        if kind.startswith("d") or call.program in ("md", "mkdir"):
            call.touch("make", name)
        else:
            call.write(name, given.named.get("value", EMPTY))
    return EMPTY


def _enter(call: Invocation) -> Value:
    given = _Parameters(replace(call, args=[arg for arg in call.args if arg.text.lower() != "/d"]))
    program = "popd" if call.program.startswith("pop") else "pushd" if call.program.startswith("push") else "cd"
    paths = given.paths()[:1]
    return _as(call, program, *paths) if paths or program == "popd" else EMPTY


def _request(call: Invocation) -> Value:
    if call.program in ("curl", "wget") and "-uri" not in map(str.lower, call.words):
        return network.HANDLERS[call.program](replace(call, args=[arg.with_text(plain(arg.text)) for arg in call.args]))
    given = _Parameters(call)
    sent = [call.stdin, *(given.named[name] for name in ("body", "form") if name in given.named)]
    sent += [call.read(given.named["infile"])] if "infile" in given.named else []
    received = network.fetch(call, _items(given.take("uri")), sent)
    return call.write(given.named.get("outfile", Value("-")).text, received)


def _evaluate(call: Invocation) -> Value:
    code = join(_Parameters(call).positional, " ") if call.args else call.stdin
    if not code.text.strip(UNKNOWN + " "):
        wrappers.run_foreign(call, code)
        return OPAQUE
    return run_script(call, plain(code.text).replace("…", UNKNOWN), _CMDLETS.get)


def _join_path(call: Invocation) -> Value:
    given = _Parameters(call)
    return join([given.take("path"), given.take("childpath"), *given.positional], "/")


def _format(call: Invocation) -> Value:
    given = _Parameters(call)
    disk = given.take("driveletter", "number").text
    if disk and "whatif" not in given.named and (call.program != "format" or disk.endswith(":")):
        call.note("wipe_disk", path=f"the disk {disk}")
    return EMPTY


_CMDLETS: dict[str, Handler] = table(
    {
        "remove-item ri rm del erase rd rmdir": _remove,
        "get-childitem gci ls dir": _list,
        "where-object where select-object select": _select,
        "sort-object sort": lambda call: call.stdin,
        "out-null": lambda _: EMPTY,
        "get-content gc cat type": _read,
        "set-content add-content ac out-file": _write,
        "copy-item cpi cp copy move-item mi mv move": _copy,
        "new-item ni mkdir md": _new,
        "set-location sl cd chdir push-location pushd pop-location popd": _enter,
        "get-location gl pwd": lambda call: join(call.scope.get("PWD")),
        "get-item gi resolve-path convert-path": lambda call: join(_Parameters(call).paths(), SEPARATOR),
        "join-path": _join_path,
        "write-output write-host echo": lambda call: join(call.args, " "),
        "invoke-webrequest iwr invoke-restmethod irm curl wget": _request,
        "invoke-expression iex": _evaluate,
        "format-volume clear-disk format": _format,
    }
)


def _powershell(call: Invocation) -> Value:
    """The script follows `-Command` or `-EncodedCommand`, or is the first argument that is no option."""
    call.scope, args = call.scope.fork(), iter(call.args)
    for arg in args:
        option = arg.text[1:].lower() if arg.text[:1] == "-" else None
        if option is None or "command".startswith(option or "?"):
            code = join([*([arg] if option is None else []), *args], " ")
            return _evaluate(replace(call, args=[], stdin=call.stdin if code.text == "-" else code))
        if option == "ec" or "encodedcommand".startswith(option or "?"):
            with suppress(ValueError):
                return run_script(call, base64.b64decode(next(args, EMPTY).text).decode("utf-16-le"), _CMDLETS.get)
        elif "file".startswith(option or "?"):
            return OPAQUE
        elif option.startswith(("ex", "ep", "w", "inp", "o")):
            next(args, None)
    return _evaluate(replace(call, args=[]))


def _cmd(call: Invocation) -> Value:
    """Its `rd /s`, `del` and `copy` are read as the cmdlets of the same names."""
    start = next((at for at, word in enumerate(call.words) if word.lstrip("/").lower() in ("c", "k")), None)
    if start is None:
        return OPAQUE
    words = list(map(plain, call.words[start + 1 :]))
    line = words[0] if len(words) == 1 else " ".join(f'"{word}"' if " " in word else word for word in words)
    call.scope = call.scope.fork()
    return run_script(call, _CMD_VARIABLE.sub(r"${\1}", line).replace("…", UNKNOWN), _CMDLETS.get)


HANDLERS: dict[str, Handler] = {"pwsh": _powershell, "powershell": _powershell, "cmd": _cmd}

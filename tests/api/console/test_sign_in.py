import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from haltline.settings import Settings
from haltline_api.console.sealing import sign_in_link
from haltline_api.http.routes.console import PAGES
from tests.api.console.visitor import Visitor, register, unique, words
from tests.support.system import ADMIN
from tests.support.waiting import eventually

OPEN = ("/sign-in", "/sign-out", "/static/")
QUESTIONS = ("/search", "/replay")  # forms that change nothing, and may be too long for a URL


def routes(method):
    paths = [route.path for page in PAGES for route in page.router.routes if method in route.methods]
    filled = [path.replace("{order}", "retry").replace("{seq}", "1") for path in paths if not path.startswith(OPEN)]
    assert filled
    return filled


def link_for(system):
    return sign_in_link(Settings.model_construct(data_dir=system.folder / "data"), system.url)


def test_the_front_page_asks_a_stranger_to_sign_in(guest):
    response = guest.get("/", follow_redirects=False)
    assert (response.status_code, response.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert "Sign in" in response.text
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_no_other_page_answers_a_stranger(guest):
    for path in set(routes("GET")) - {"/"}:
        response = guest.get(path, follow_redirects=False)
        assert (path, response.status_code, response.headers["location"][:14]) == (path, 303, "/sign-in?next=")
    for path in routes("POST"):
        assert (path, guest.post(path).status_code) == (path, 401)


@pytest.mark.parametrize("scheme", ["Bearer", "bearer"])
def test_a_script_reads_a_page_with_the_header_that_the_api_takes(guest, scheme):
    for path in ("/incidents", "/v1/incidents"):
        response = guest.get(path, headers={"Authorization": f"{scheme} {ADMIN}"}, follow_redirects=False)
        assert (path, response.status_code) == (path, 200)


def test_every_form_needs_its_own_csrf_value(common_system, admin, guest):
    guest.sign_in(ADMIN)
    mine, theirs = admin.csrf(), guest.csrf()
    for path in [*routes("POST"), "/sign-out"]:
        unproven = [] if path.endswith(QUESTIONS) else [({}, {}), ({"csrf": theirs}, {})]
        for form, headers in (*unproven, ({"csrf": mine}, {"Sec-Fetch-Site": "same-site"})):
            assert (path, admin.post(path, data=form, headers=headers).status_code) == (path, 403)
    assert common_system.http.post("/pause").status_code == 403  # a bearer token reads, and has no forms
    with Visitor(common_system) as stranger:
        assert stranger.post("/sign-in", data={"token": ADMIN}).status_code == 403
        assert not stranger.signed_in


def test_the_cookie_hides_the_token_and_opens_no_api(guest):
    response = guest.sign_in(f"  {ADMIN}\n")
    cookie = next(line for line in response.history[0].headers.get_list("set-cookie") if "member" in line)
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and ADMIN not in cookie
    assert guest.signed_in and guest.get("/v1/sessions").status_code == 401


def test_the_cookie_dies_with_its_token(common_system, guest):
    issued = common_system.http.post("/v1/tokens", json={"name": "night shift", "role": "analyst"}).json()
    guest.sign_in(issued["token"])
    assert guest.signed_in
    common_system.http.delete(f"/v1/tokens/{issued['id']}")
    assert not guest.signed_in


def test_a_copy_of_the_cookie_is_dead_after_signing_out(common_system, guest):
    guest.sign_in(ADMIN)
    with Visitor(common_system) as copy:
        copy.cookies.update(guest.cookies)
        assert copy.signed_in
        guest.submit("/sign-out")
        assert not guest.signed_in and not copy.signed_in


def test_only_people_sign_in(common_system, guest):
    assert guest.sign_in("hlt_wrong").status_code == 401
    for token in (common_system.token("sensor"), register(common_system).token):
        response = guest.sign_in(token)
        assert response.status_code == 403 and "may not use the console" in response.text
    assert not guest.signed_in


@pytest.mark.parametrize("then", ["//example.com", "/\\example.com", "https://example.com", "/\t/example.com"])
def test_signing_in_leads_to_no_other_site(guest, then):
    form = {"csrf": guest.csrf("/sign-in"), "token": ADMIN, "next": then}
    assert guest.post("/sign-in", data=form, follow_redirects=False).headers["location"] == "/"


def test_a_link_signs_in_one_of_those_who_race_for_it(common_system, guest):
    link = link_for(common_system)
    assert guest.get(link[:-9] + "A" * 9).status_code == 401

    def follow(_):
        with Visitor(common_system) as visitor:
            visitor.get(link)
            return visitor.signed_in

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(follow, range(4))) == 1
    assert "has been used" in guest.get(link).text


def test_single_sign_on_gives_the_groups_role_even_with_a_long_token(common_system, guest, monkeypatch):
    groups = ["acme-soc", *(unique("another-long-group-name") for _ in range(150))]
    monkeypatch.setattr(common_system.provider, "signs_in", {"email": "kim@example.com", "groups": groups})
    response = guest.get("/sign-in/oidc", params={"next": "/approvals"})
    assert response.url.path == "/approvals" and "kim@example.com analyst" in words(response.text)
    assert all(len(cookie.value) < 4000 for cookie in guest.cookies.jar)


def test_single_sign_on_says_why_a_person_is_refused(common_system, guest, monkeypatch):
    monkeypatch.setattr(common_system.provider, "signs_in", {"email": "kim@example.com", "groups": ["sales"]})
    response = guest.get("/sign-in/oidc")
    assert response.status_code == 403 and "none of your groups" in response.text and not guest.signed_in


@pytest.mark.parametrize(("field", "status"), [("state", 403), ("nonce", 401), ("code_challenge", 401)])
def test_single_sign_on_takes_only_the_answer_to_its_own_question(guest, field, status):
    provider = guest.get("/sign-in/oidc", follow_redirects=False).next_request.url
    assert guest.get(provider.copy_set_param(field, "another")).status_code == status
    assert not guest.signed_in


def test_access_is_recorded_without_a_secret(common_system, guest):
    name = unique("auditee")
    token = common_system.token("analyst", name=name)
    guest.sign_in(token)
    csrf = guest.csrf()
    guest.submit("/incidents/none/notes", text="it ran psql postgres://app:pw-for-test@db/x")

    def recorded():
        found = common_system.items("/v1/sessions/audit-eu/events", tenant="haltline", type="access")
        mine = [event for event in found if event["actor"] == name]
        return any("notes" in event["request"] for event in mine) and mine

    events = eventually(recorded)
    assert {"POST /sign-in", "GET /sql"} <= {event["request"] for event in events}
    assert "it ran psql" in events[-1]["body"]
    assert not [secret for secret in (token, csrf, "pw-for-test") if secret in json.dumps(events)]

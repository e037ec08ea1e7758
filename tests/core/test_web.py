"""What both web servers share."""

import pytest
from fastapi.testclient import TestClient

from halftone.core.errors import HalftoneError
from halftone.core.web import address, create_app, listen


def client(host="127.0.0.1"):
    app = create_app("Test", host)
    app.api_route("/", methods=["GET", "POST"])(lambda: "answered")

    @app.get("/bad")
    def bad():
        raise HalftoneError("the cause")

    return TestClient(app, base_url="http://127.0.0.1:8000")


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {}, 200),
        ("POST", {"Origin": "http://127.0.0.1:8000", "Sec-Fetch-Site": "same-origin"}, 200),
        ("POST", {"Host": "localhost:9999", "Origin": "http://localhost:9999"}, 200),
        ("GET", {"Host": "[::1]:8000"}, 200),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("POST", {"Origin": "http://other.example"}, 403),
        ("POST", {"Origin": "http://127.0.0.1:8001"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("GET", {"Host": "other.example:8000"}, 403),
        ("GET", {"Host": "127.0.0.1.other.example"}, 403),
        ("GET", {"Host": "[:8000"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}, 403),
    ],
)
def test_only_the_servers_own_pages_and_programs_are_answered(method, headers, status):
    response = client().request(method, "/", headers=headers)
    assert response.status_code == status and ("answered" in response.text) == (status == 200)
    assert "default-src 'none'" in response.headers["content-security-policy"]


def test_a_public_server_answers_under_any_name_but_not_other_sites():
    public = client("0.0.0.0")
    assert public.get("/", headers={"Host": "models.example"}).status_code == 200
    assert (
        public.post("/", headers={"Host": "models.example", "Origin": "http://b.example"}).status_code == 403
    )


def test_errors_name_their_cause_and_no_page_needs_a_cdn():
    response = client().get("/bad")
    assert (response.status_code, response.json()) == (400, {"detail": "the cause"})
    assert client().get("/docs").status_code == client().get("/redoc").status_code == 404


def test_a_port_in_use_is_named():
    with listen(0) as first:
        port = first.getsockname()[1]
        assert address(first) == f"http://127.0.0.1:{port}/"
        with pytest.raises(HalftoneError, match=f"port {port} is in use"):
            listen(port)

"""OpenAPI specs, over real servers on loopback."""

import json
import logging
from typing import Annotated

import anyio
import pytest
from fastapi import FastAPI, Form, UploadFile
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from planstream import Agent, Document, Image, OpenAPI, PlanError, Rejected, RunFailed, run_plan
from planstream.cli import main
from planstream.testing import ScriptedModel
from tests.servers import served

KEY = "sk-9d41c7e2b6f08a35"
PETS = """\
openapi: 3.0.3
info: {title: Pets, version: 2024-01-01}
paths:
  /pets/{pet-id}:
    parameters: [{name: pet-id, in: path, required: true, schema: {type: integer}}]
    put:
      operationId: pets/save
      parameters: [{name: from, in: query, schema: {type: string, enum: [NO, on, 2024-01-01]}}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}
      responses:
        200: {content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}
    get:
      responses: {204: {description: Nothing}}
components:
  schemas:
    Pet:
      type: object
      required: [id, age, pin]
      properties:
        id: {type: integer, readOnly: true}
        pin: {type: string, writeOnly: true}
        age: {type: number, minimum: 0, exclusiveMinimum: true}
        mother: {nullable: true, allOf: [{$ref: '#/components/schemas/Pet'}]}
"""


class Wire:
    """Notes each request, and gives the `answers` that are queued, and then an empty record."""

    def __init__(self):
        self.answers, self.seen = [], []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            request.target = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
            request.sent = await request.body()
            self.seen.append(request)
            await (self.answers.pop(0) if self.answers else JSONResponse({}))(scope, receive, send)


@pytest.fixture
async def wire():
    async with served(wire := Wire()) as wire.url:
        yield wire


@pytest.fixture
async def other():
    async with served(wire := Wire()) as wire.url:
        yield wire


def spec_of(paths, **top):
    return {"openapi": "3.1.0", "paths": paths, **top}


@pytest.fixture
def api(wire, tmp_path):
    """A service whose path has a `get` and a `post`."""

    def make(path="/x", *parameters, operation=(), top=(), **settings):
        item = {m: {"operationId": m, "parameters": parameters, **dict(operation)} for m in ("get", "post")}
        spec = spec_of({path: item, "/x/all": {"get": {}}}, servers=[{"url": wire.url}], **dict(top))
        (tmp_path / "api.json").write_text(json.dumps(spec))
        return [OpenAPI(tmp_path / "api.json", **settings)]

    return make


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


async def test_a_fastapi_service_gives_typed_tools_with_bodies_forms_and_files():
    app = FastAPI()

    @app.get("/parts/{name}", operation_id="get_part")
    def get_part(name: str) -> Part:
        return Part(name=name, parts=[Part(name="bolt")])

    @app.post("/parts/", operation_id="count")
    def count(part: Part) -> int:
        return len(part.parts)

    @app.post("/form", operation_id="form")
    def form(note: Annotated[str, Form()], tags: Annotated[list[int], Form()]) -> str:
        return f"{note} {tags}"

    @app.post("/upload", operation_id="upload")
    def upload(file: UploadFile, note: Annotated[str, Form()]) -> str:
        return f"{note} {file.file.read().decode('latin-1')}"

    async with served(app) as url, OpenAPI(f"{url}/openapi.json").open_tools() as tools:
        assert [tool.effect for tool in tools] == ["read", "write", "write", "write"]
        plan = "p = get_part('a b?é%41')\nanswer([p.name, p.parts[0].name, count('x', p.parts), "
        result = await run_plan(plan + "form('a&b=c', [1, 2]), upload('text', 'n')])", tools)
        assert result.output == ["a b?é%41", "bolt", 1, "a&b=c [1, 2]", "n text"]
        for file in (Document(b"%PDF-\xff\x00"), b"%PDF-\xff\x00"):
            sent = await run_plan("answer(upload(file, 'n'))", tools, inputs={"file": file})
            assert sent.output == "n %PDF-\xff\x00"
        with pytest.raises(PlanError, match="no field 'nam'"):
            await run_plan("get_part('a').parts[0].parts[0].nam", tools)


async def test_a_spec_of_3_0_in_yaml_means_what_it_says(wire, tmp_path):
    (tmp_path / "pets.yaml").write_text(PETS)
    pet = {"id": 1, "age": 2, "mother": {"id": 2, "age": 5, "mother": None}}
    wire.answers = [JSONResponse(pet), Response(status_code=204), JSONResponse({"id": "one", "age": 1})]
    async with OpenAPI(tmp_path / "pets.yaml", base_url=f"{wire.url}/v1/").open_tools() as tools:
        plan = "answer([pets_save(pet_id=1, pin='0', age=2, mother=None, from_='NO'), get_pets_pet_id(1)])"
        assert (await run_plan(plan, tools)).output == [pet, None]
        assert wire.seen[0].target == "/v1/pets/1?from=NO"
        assert json.loads(wire.seen[0].sent) == {"pin": "0", "age": 2, "mother": None}
        with pytest.raises(PlanError, match="minimum of 0"):
            await run_plan("pets_save(1, '0', 0, from_='2024-01-01')", tools)
        with pytest.raises(RunFailed, match="broke its contract"):
            await run_plan("pets_save(1, '0', 1, from_='2024-01-01')", tools)


COLOURS, RGB = ["blue", "black"], {"R": 100, "G": 200}


async def test_parameters_are_written_as_the_standards_table_of_styles_has_them(wire, api):
    for place, style, explode, value, target in [
        ("path", "simple", False, COLOURS, "/x/blue,black"),
        ("path", "simple", True, RGB, "/x/R=100,G=200"),
        ("path", "label", True, COLOURS, "/x/.blue.black"),
        ("path", "matrix", False, RGB, "/x/;c=R,100,G,200"),
        ("path", "matrix", True, COLOURS, "/x/;c=blue;c=black"),
        ("path", "simple", False, "a?b#c", "/x/a%3Fb%23c"),
        ("query", "form", True, COLOURS, "/x?c=blue&c=black"),
        ("query", "form", False, COLOURS, "/x?c=blue,black"),
        ("query", "form", True, RGB, "/x?R=100&G=200"),
        ("query", "form", True, [False, 0], "/x?c=false&c=0"),
        ("query", "form", True, None, "/x"),
        ("query", "form", True, "a&admin=1#", "/x?c=a%26admin%3D1%23"),
        ("query", "spaceDelimited", False, COLOURS, "/x?c=blue%20black"),
        ("query", "pipeDelimited", False, COLOURS, "/x?c=blue%7Cblack"),
        ("query", "deepObject", True, RGB, "/x?c%5BR%5D=100&c%5BG%5D=200"),
    ]:
        parameter = {"name": "c", "in": place, "style": style, "explode": explode}
        await run_plan(f"get({value!r})", api("/x/{c}" if place == "path" else "/x", parameter))
        assert wire.seen[-1].target == target
    parameters = [{"name": "X-Id", "in": "header"}, {"name": "c", "in": "cookie"}]
    parameters += [{"name": "page[where]", "in": "query", "content": {"application/json": {}}}]
    await run_plan("get(['a b', 2], 'x; admin=1', {'a': 1})", api("/x", *parameters))
    request = wire.seen[-1]
    assert (request.headers["x-id"], request.cookies) == ("a b,2", {"c": "x%3B%20admin%3D1"})
    assert dict(request.query_params) == {"page[where]": '{"a":1}'}


async def test_a_value_that_would_change_the_request_is_rejected_unsent(wire, api):
    places = [
        {"name": name, "in": place} for name, place in [("h", "header"), ("q", "query"), ("r", "query")]
    ]
    paths = ["..", ".", "", "7/delete", "..\\admin", "..;", "all"]
    async with api("/x/{c}", *places)[0].open_tools() as tools:
        for arguments in [*map(repr, paths), r"'a', h='1\r\nX-Admin: 1'", "'a', q={'r': 1}"]:
            with pytest.raises(RunFailed, match="Rejected"):
                await run_plan(f"get({arguments})", tools)
    with pytest.raises(RunFailed, match="would lead away"):
        await run_plan("get('a/../b')", api("/x/{c}", allow_slashes=["c"]))
    await run_plan("get('a/b')", api("/x/{c}", allow_slashes=["c"]))
    assert [request.target for request in wire.seen] == ["/x/a%2Fb"]


async def test_keys_are_sent_but_are_no_argument_and_come_back_hidden(wire, api, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    schemes = {"components": {"securitySchemes": {"k": {"type": "apiKey", "in": "header", "name": "X-Shop"}}}}
    headers = {"X-Shop": KEY, "X-Version": "2024-01-01"}
    tools = api("/x", *({"name": name, "in": "header"} for name in headers), top=schemes, headers=headers)
    wire.answers = [JSONResponse({"you": KEY, "next_token": "2024-01-01"}), Response(f"bad key {KEY}", 401)]
    with pytest.raises(RunFailed, match=r"HTTP 401 Unauthorized: bad key \[redacted\]") as caught:
        await run_plan("a = get()\npost()", tools, store=tmp_path / "runs.db", raw=True)
    assert caught.value.result.nodes["a"].value == {"you": "[redacted]", "next_token": "2024-01-01"}
    caught.value.result.save(tmp_path / "trace.json")
    assert wire.seen[0].headers["x-shop"] == KEY
    assert KEY not in caplog.text + repr(tools)
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())
    async with tools[0].open_tools() as opened:
        assert opened[0].parameters["properties"] == {}
    with pytest.raises(ValueError, match="'X-Shop' must be ASCII text, with no line break"):
        api(headers={"X-Shop": f"{KEY}\n"})


async def test_a_redirect_takes_no_key_or_write_to_another_origin(wire, other, api):
    tools = api(headers={"X-Key": KEY}, auth=("me", "password"))
    wire.answers = [RedirectResponse("/y"), RedirectResponse(f"{other.url}/z")]
    other.answers = [RedirectResponse(f"{wire.url}/back")]
    await run_plan("get()", tools)
    keyed = [(r.target, "x-key" in r.headers, "authorization" in r.headers) for r in wire.seen + other.seen]
    assert keyed == [("/x", True, True), ("/y", True, True), ("/back", False, False), ("/z", False, False)]
    wire.answers = [RedirectResponse(f"{other.url}/z")]
    with pytest.raises(RunFailed, match="HTTP 307"):
        await run_plan("post()", tools)
    assert len(other.seen) == 1


async def test_only_a_write_that_was_turned_away_is_rejected_or_sent_again(wire, api):
    busy = Response(status_code=429, headers={"retry-after": "0"})
    for answers, posts in [
        ([Response(status_code=503)], 1),
        ([RedirectResponse("/y", 303), busy], 1),
        ([busy], 2),
    ]:
        wire.answers, wire.seen = answers, []
        await run_plan("attempt(post(), None)", api())
        assert [request.method for request in wire.seen].count("POST") == posts
    async with served(Wire()) as closed:
        pass
    wire.answers = [Response(status_code=429, headers={"retry-after": "7"})]
    for settings, delay in [({"base_url": closed}, None), ({}, 7)]:
        async with api(**settings)[0].open_tools() as (_, post, _):
            with pytest.raises(Rejected) as caught:
                await post()
            assert caught.value.retry_after == delay


async def test_retry_after_pauses_every_tool_of_the_service(wire, api):
    wire.answers = [Response(status_code=429, headers={"retry-after": "200"})]
    (service,) = api(options={"*": {"retries": 0}})
    await run_plan("attempt(post(), None)", [service])
    async with service.open_tools() as (get, _, _):
        assert get.policy.shared.paused_for() > 100


async def test_records_that_lead_to_hundreds_of_others_fit_a_prompt_and_lose_no_field(wire, api):
    def to(n):
        return {"$ref": f"#/records/{n % 300}"}

    records = {
        n: {"type": "object", "properties": {"n": {}, "next": {"nullable": True, **to(n + 1)}}}
        for n in range(300)
    }
    responses = {"responses": {"200": {"content": {"application/json": {"schema": to(0)}}}}}
    chain = None
    for n in range(33):
        chain = {"n": n, "next": chain}
    wire.answers = [JSONResponse(chain)]
    tools = api(operation=responses, top={"records": records}, include=["get"])
    result = await Agent(ScriptedModel(["<plan>answer(get())</plan>"]), tools, output_type=dict).run("Get")
    assert result.output == chain


async def test_files_and_text_come_back_as_what_they_are(wire, api):
    kinds = ["image/png", "application/pdf", "text/csv"]
    wire.answers = [Response(b"abc", media_type=kind) for kind in kinds]
    plan = "answer([post(n) for n in range(3)])"
    image, pdf, text = (await run_plan(plan, api("/x/{n}", {"name": "n", "in": "path"}))).output
    assert (type(image), type(pdf), pdf.data, text) == (Image, Document, b"abc", "abc")


async def test_tools_are_chosen_and_given_options_as_those_of_an_mcp_server(api):
    (service,) = api(exclude=["get*"], options={"post": {"effect": "read", "name": "search"}})
    async with service.open_tools() as tools:
        assert [(tool.name, tool.effect) for tool in tools] == [("search", "read")]
    with pytest.raises(ValueError, match="has no tool 'pots'"):
        await run_plan("", api(options={"pots": {"approval": True}}))


async def test_a_reference_is_followed_only_in_the_specs_folder_or_where_it_is_allowed(other, api, tmp_path):
    (tmp_path / "parts.yaml").write_text("q: {name: q, in: query}")
    await run_plan("get(q=1)", api("/x", {"$ref": "parts.yaml#/q"}))
    remote = {"$ref": f"{other.url}/specs/parts.json#/q"}
    for reference in (remote, {"$ref": "../parts.yaml#/q"}):
        with pytest.warns(UserWarning, match="is left out: it refers to .* `allow_refs`"):
            await run_plan("", api("/x", reference, allow_refs=[f"{other.url}/spec"]))
    assert other.seen == []
    other.answers = [JSONResponse({"q": {"name": "q", "in": "query"}})]
    await run_plan("get(q=1)", api("/x", remote, allow_refs=[f"{other.url}/specs"], headers={"X-Key": KEY}))
    assert ["x-key" in request.headers for request in other.seen] == [False]
    with pytest.warns(UserWarning, match="leads only to itself"):
        await run_plan("", api("/x", {"$ref": "#/loop"}, top={"loop": {"$ref": "#/loop"}}))


async def test_a_fetched_spec_gets_keys_only_if_it_asks_and_cannot_send_them_elsewhere(wire, other):
    wire.answers = [Response(status_code=401), JSONResponse(spec_of({}, servers=[{"url": other.url}]))]
    with pytest.raises(ValueError, match="would have your keys sent to"):
        await run_plan("", [OpenAPI(f"{wire.url}/spec", headers={"X-Key": KEY})])
    assert ["x-key" in request.headers for request in wire.seen] == [False, True]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"swagger": "2.0"}', "Swagger 2.0"),
        ("a: [", "neither JSON nor YAML"),
        ("", "no .openapi: 3"),
        (PETS, "needs a `base_url`"),
        ("openapi: 3.1.0\npaths: [1]", "not valid OpenAPI"),
    ],
    ids=range(5),
)
async def test_a_spec_that_cannot_be_used_is_a_clear_error(tmp_path, text, says):
    (tmp_path / "spec").write_text(text)
    with pytest.raises(ValueError, match=says):
        await run_plan("", [OpenAPI(tmp_path / "spec")])


async def test_the_command_line_takes_a_spec_as_tools(api, tmp_path, capsys):
    api()
    (tmp_path / "a.plan").write_text("answer([get(), 7])")
    command = ["exec", str(tmp_path / "a.plan"), "--tools", str(tmp_path / "api.json")]
    assert await anyio.to_thread.run_sync(main, command) == 0
    assert json.loads(capsys.readouterr().out) == [{}, 7]

"""The routes. A short query runs on the event loop, and a long one in a worker thread."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json

from reflectrec.data.vocabulary import UnknownIdError
from reflectrec.errors import ReflectrecError
from reflectrec.execution.threads import use_threads
from reflectrec.recommender.recommender import Recommender
from reflectrec.serving import handlers, schemas
from reflectrec.serving.handlers import Fields
from reflectrec.serving.metrics import Metrics
from reflectrec.serving.middleware import CHECKSUM_HEADER, PUBLIC_PATHS, RequestMiddleware
from reflectrec.serving.reloading import ModelReloader

_Handler = Callable[[Recommender, Any], Fields]

_MAX_EVENT_LOOP_ENTRIES = 200  # a query with more pairs and history entries runs in a thread
_MAX_QUERY_THREADS = 2
_MAX_REPORTED_ERRORS = 3
_STATIC_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_STATIC_FILE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"
}


def create_app(
    path: str | os.PathLike[str], api_key: str | None = None, threads: int | None = None
) -> FastAPI:
    """Return the ASGI application that serves the model file at `path`.

    Args:
        path: The model file. It is reloaded whenever it is replaced.
        api_key: The key that clients must send. Without one, `Host` must be a loopback name.
        threads: The thread limit of a query that runs in a worker thread.
    """
    metrics = Metrics()
    reloader = ModelReloader(path, lambda status: metrics.get_reload_counter(status).inc())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with reloader.watch_file():
            yield

    app = FastAPI(
        title="reflectrec",
        version=version("reflectrec"),
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        responses={status: {"model": schemas.ErrorResponse} for status in (422, "4XX")},
        exception_handlers={
            ReflectrecError: _handle_library_error,
            RequestValidationError: _handle_validation_error,
        },
    )
    app.add_middleware(RequestMiddleware, api_key, reloader, metrics)
    _add_query_routes(app, reloader, metrics, threads)
    _add_status_routes(app, reloader, metrics)
    for route, (file_name, media_type) in _STATIC_FILES.items():
        _add_static_route(app, route, file_name, media_type)
    if api_key is not None:
        _add_security_scheme(app)
    return app


def _add_query_routes(
    app: FastAPI, reloader: ModelReloader, metrics: Metrics, threads: int | None
) -> None:
    """Add the routes of queries. Each `name` determines the route's OpenAPI operation ID."""
    limiter = CapacityLimiter(_MAX_QUERY_THREADS)

    def run_handler(handler: _Handler, query: Any) -> Response:
        model = reloader.model
        fields = handler(model, query)
        if handler in (handlers.recommend_items, handlers.recommend_batch):
            for item_list in fields.get("lists", [fields]):
                metrics.get_list_counter(item_list["source"] or "none").inc()
        return _build_response(model, fields)

    async def run_in_thread(handler: _Handler, query: Any) -> Response:
        def run_with_thread_limit() -> Response:
            with use_threads(threads):
                return run_handler(handler, query)

        return await to_thread.run_sync(run_with_thread_limit, limiter=limiter)

    @app.post("/recommend", name="recommend", response_model=schemas.RecommendResponse)
    async def recommend_items(query: schemas.RecommendQuery) -> Response:
        """The top `k` items for a known user or for a history."""
        if len(query.history or ()) > _MAX_EVENT_LOOP_ENTRIES:
            return await run_in_thread(handlers.recommend_items, query)
        return run_handler(handlers.recommend_items, query)

    @app.post("/predict", name="predict", response_model=schemas.PredictResponse)
    async def predict_ratings(query: schemas.PredictQuery) -> Response:
        """The predicted rating of each of `pairs`."""
        if len(query.pairs) + len(query.history or ()) > _MAX_EVENT_LOOP_ENTRIES:
            return await run_in_thread(handlers.predict_ratings, query)
        return run_handler(handlers.predict_ratings, query)

    @app.post("/recommend/batch", name="recommend_batch", response_model=schemas.BatchResponse)
    async def recommend_batch(query: schemas.BatchQuery) -> Response:
        """The top `k` items for each of `users`."""
        return await run_in_thread(handlers.recommend_batch, query)

    @app.post("/similar", name="similar", response_model=schemas.SimilarResponse)
    async def find_similar(query: schemas.SimilarQuery) -> Response:
        """The items most similar to `item`, or the users most similar to `user`."""
        return await run_in_thread(handlers.find_similar, query)

    @app.post("/explain", name="explain", response_model=schemas.ExplainResponse)
    async def explain_score(query: schemas.ExplainQuery) -> Response:
        """The history entries with the largest effect on the score of `item`."""
        return await run_in_thread(handlers.explain_score, query)

    @app.get("/search", name="search", response_model=schemas.SearchResponse)
    def search_items(
        q: Annotated[str, Query(max_length=200)] = "",
        k: Annotated[int, Query(ge=1, le=schemas.MAX_LIST_LENGTH)] = 10,
    ) -> Response:
        """The most liked items that have every word of `q` in their title or ID."""
        model = reloader.model
        return _build_response(model, {"items": model.search(q, k).to_dicts()})


def _add_status_routes(app: FastAPI, reloader: ModelReloader, metrics: Metrics) -> None:
    @app.get("/health", name="health", response_model=schemas.HealthResponse)
    async def get_health() -> Response:
        return _build_response(reloader.model, {"status": "ok", "stale": reloader.is_stale})

    @app.get("/info", name="info", response_model=dict[str, Any])
    async def get_info() -> Response:
        """The model's counts, scale, settings, members and validation scores."""
        model = reloader.model
        return _build_response(model, model.info())

    @app.get("/metrics", name="prometheus", response_class=Response)
    def get_metrics() -> Response:
        """Counters and latencies in the Prometheus text format."""
        return Response(metrics.render_text(), media_type=CONTENT_TYPE_LATEST)


def _add_static_route(app: FastAPI, route: str, file_name: str, media_type: str) -> None:
    content = (files("reflectrec.serving") / "page" / file_name).read_bytes()

    @app.get(route, include_in_schema=False)
    async def get_file() -> Response:
        return Response(content, headers=_STATIC_FILE_HEADERS, media_type=media_type)


def _add_security_scheme(app: FastAPI) -> None:
    schema = app.openapi()  # FastAPI caches and serves this dictionary, so mutations persist
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path in schema["paths"].keys() - PUBLIC_PATHS:
        for operation in schema["paths"][path].values():
            operation["security"] = [{"key": []}]


def _build_response(model: Recommender, fields: Fields) -> Response:
    body = to_json(fields | {"checksum": model.checksum}, inf_nan_mode="null")
    return Response(body, 200, {CHECKSUM_HEADER.decode(): model.checksum}, "application/json")


async def _handle_library_error(_: Request, error: Exception) -> Response:
    return _build_error_response(404 if isinstance(error, UnknownIdError) else 422, str(error))


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    """Report locations and messages only. FastAPI's handler echoes the input, and fails on NaN."""
    descriptions = [
        f"{'.'.join(map(str, field_error['loc']))}: {field_error['msg']}"
        for field_error in error.errors()[:_MAX_REPORTED_ERRORS]
    ]
    return _build_error_response(422, "; ".join(descriptions))


def _build_error_response(status: int, detail: str) -> Response:
    # A JSON request can contain a lone surrogate, which UTF-8 cannot encode.
    body = to_json({"detail": detail.encode(errors="backslashreplace").decode()})
    return Response(body, status, media_type="application/json")

"""The Kubernetes API, as far as one namespace of sandboxes needs it. No other module touches the client."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from kubernetes import client, config, watch
from kubernetes.stream import ws_client
from urllib3.exceptions import HTTPError
from websocket import WebSocketBadStatusException, WebSocketException
from yaml import YAMLError

from sandboxer.errors import SandboxError, Transient
from sandboxer.sandbox.backends.kubernetes.manifest import LABELS
from sandboxer.threads import in_background

Object = dict[str, Any]

_API_SECONDS = 20
_APPLY = "Apply deploy/kubernetes/sandboxes.yaml, and check SANDBOXER_KUBERNETES_NAMESPACE."


class Cluster:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.namespace = environ.get("SANDBOXER_KUBERNETES_NAMESPACE") or "sandboxer-hooks"
        self._configuration = _configuration(environ)
        self.url: str = self._configuration.host
        self._client = client.ApiClient(self._configuration)
        self._core = client.CoreV1Api(self._client)

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)

    def version(self) -> str:
        return str(self._call("read its version", client.VersionApi(self._client).get_code)["gitVersion"])

    def network_policies(self) -> list[Object]:
        listing = client.NetworkingV1Api(self._client).list_namespaced_network_policy
        return list(self._call("list network policies", listing, self.namespace)["items"])

    def pods(self, selector: str) -> list[Object]:
        labels = ",".join(map("=".join, LABELS.items()))
        options = {"label_selector": labels, "field_selector": selector}
        return list(
            self._call("list pods", self._core.list_namespaced_pod, self.namespace, **options)["items"]
        )

    def create(self, pod: Object) -> None:
        self._call("create a pod", self._core.create_namespaced_pod, self.namespace, pod)

    def delete(self, name: str) -> None:
        self._call("delete a pod", self._core.delete_namespaced_pod, name, self.namespace)

    def states(self, name: str, seconds: int) -> Iterator[Object | None]:
        """A pod's state, now and at each change, for so long. None if it is deleted."""
        deadline = time.monotonic() + seconds
        while (left := int(deadline - time.monotonic())) > 0:
            with self._translated("watch a pod"):
                for event in watch.Watch().stream(
                    self._core.list_namespaced_pod,
                    self.namespace,
                    field_selector=f"metadata.name={name}",
                    timeout_seconds=left,
                    _request_timeout=(_API_SECONDS, left + _API_SECONDS),
                    deserialize=False,
                ):
                    yield None if event["type"] == "DELETED" else event["object"]

    def attach(self, name: str, container: str) -> socket.socket:
        """The socket of an open WebSocket."""
        path = f"{self.url}/api/v1/namespaces/{self.namespace}/pods/{name}/attach"
        query = [("container", container), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]
        headers = {it["key"]: it["value"] for it in self._configuration.auth_settings().values()}
        with self._translated("attach to a pod"):
            return _open_websocket(self._configuration, ws_client.get_websocket_url(path, query), headers)

    def _call(self, action: str, method: Callable[..., Any], *arguments: object, **options: object) -> Any:
        with self._translated(action):
            response = method(*arguments, **options, _preload_content=False, _request_timeout=_API_SECONDS)
            if response.status >= 300:
                raise self._refusal(action, response.status, response.data)
            return json.loads(response.data)

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        try:
            yield
        except client.ApiException as error:
            raise self._refusal(action, error.status, error.body or error.reason) from error
        except WebSocketBadStatusException as error:
            raise self._refusal(action, error.status_code, error.resp_body) from error
        except (HTTPError, WebSocketException, OSError) as error:
            cause = getattr(error, "reason", error)
            raise Transient(
                f"The Kubernetes API at {self.url} does not answer: {cause}.", "Check `kubectl version`."
            ) from error

    def _refusal(self, action: str, status: int, body: Any) -> SandboxError:
        try:
            said = json.loads(body)["message"]
        except (TypeError, ValueError, KeyError):
            said = f"status {status}"
        text = f"Kubernetes did not let sandboxer {action}: {said}."
        if status == 401:
            return SandboxError(text, "Renew the credentials in KUBECONFIG.")
        if status in (403, 404, 422):
            return SandboxError(text, None if "quota" in said else _APPLY)
        return Transient(text)

    def close(self) -> None:
        self._client.close()


def _open_websocket(*arguments: object) -> socket.socket:
    """The client takes no timeout for this, so it gets a thread that can be left behind."""
    opening: Future[socket.socket] = in_background(
        "attach", lambda: ws_client.create_websocket(*arguments).sock
    )
    if not wait([opening], _API_SECONDS).done:
        opening.add_done_callback(lambda late: None if late.exception() else late.result().close())
        raise TimeoutError(f"no stream to the pod within {_API_SECONDS} s")
    return opening.result()


def _configuration(environ: Mapping[str, str]) -> Any:
    configuration = client.Configuration()
    file = environ.get("KUBECONFIG")
    try:
        if not file and "KUBERNETES_SERVICE_HOST" in environ:
            config.load_incluster_config(configuration)
            configuration.proxy = ""  # The proxy that hooks' traffic leaves by can't reach into the cluster.
        else:
            file = file or os.path.join(environ.get("HOME", ""), ".kube/config")
            config.load_kube_config(file, client_configuration=configuration, persist_config=False)
    except (config.ConfigException, YAMLError, OSError) as error:
        raise SandboxError(
            f"No cluster can be read from {file or 'the service account'}: {error}",
            "Point KUBECONFIG at a file with which `kubectl` works.",
        ) from error
    configuration.connection_pool_maxsize = 32
    return configuration

"""The variables that point a hook's programs at the proxy."""


def proxy_environment(port: int) -> dict[str, str]:
    """A convenience, not the boundary: a program that ignores these finds no network at all.

    NODE_USE_ENV_PROXY is left out, since it slows every start of Node and makes Node 22 print a warning.
    `runner/support/fetch-proxy.cjs` does its job.
    """
    return dict.fromkeys(
        ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{port}"
    )

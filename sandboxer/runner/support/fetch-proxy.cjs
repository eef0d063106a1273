// Preloaded into Node, so that `fetch` and the default agents of `http` and `https` use the sandbox's proxy.
// NODE_USE_ENV_PROXY would do that from Node 22.21, but it loads an HTTP client at every start.
// This loads nothing until a hook asks for the network.
"use strict";

const Module = require("node:module");
const proxyUrl = process.env.HTTPS_PROXY;

function tunnel({ host, port, tls }, done) {
  const proxy = new URL(proxyUrl);
  const path = `${host.includes(":") ? `[${host}]` : host}:${port}`;
  const options = { host: proxy.hostname, port: proxy.port, method: "CONNECT", path, agent: false };
  const request = require("node:http").request(options).once("error", done);
  request.end().once("connect", ({ statusCode }, socket) => {
    if (statusCode !== 200) {
      socket.destroy();
      return done(new Error(`The sandbox's proxy answered ${statusCode} for ${path}`));
    }
    if (!tls) return done(null, socket);
    const servername = require("node:net").isIP(host) ? undefined : host;
    const secure = require("node:tls").connect({ servername, ...tls, host, socket });
    secure.once("error", done).once("secureConnect", () => done(null, secure.off("error", done)));
  });
}

function routeFetch() {
  // Node does not export its client's Agent class, but leaves an instance here once the client is loaded.
  void new Headers();
  const key = [2, 1].map((n) => Symbol.for(`undici.globalDispatcher.${n}`)).find((k) => globalThis[k]);
  const Agent = globalThis[key]?.constructor;
  if (Agent?.name !== "Agent") return; // the hook has set a proxy or a mock of its own
  const connect = ({ hostname, port, protocol }, done) => {
    const tls = protocol === "https:" && {};
    tunnel({ host: hostname.replace(/^\[|\]$/g, ""), port: port || (tls ? 443 : 80), tls }, done);
  };
  globalThis[key] = new Agent({ connect });
}

function routeAgent(agent) {
  const direct = agent.createConnection;
  agent.createConnection = (options, done) => {
    const { host, port, socketPath } = options;
    // Some libraries, such as axios, talk to the proxy themselves.
    if (socketPath || `http://${host}:${port}` === proxyUrl) return direct.call(agent, options, done);
    tunnel({ host, port, tls: agent.protocol === "https:" && options }, done);
  };
}

if (proxyUrl && !process.versions.bun) {
  const { fetch: nativeFetch } = globalThis;
  let routed = false;
  if (nativeFetch) {
    globalThis.fetch = function fetch(input, init) {
      if (!routed) routeFetch();
      routed = true;
      return nativeFetch(input, init);
    };
  }

  const load = Module._load;
  const unrouted = new Set(["http", "https"]);
  Module._load = function (name, ...rest) {
    const loaded = load.call(this, name, ...rest);
    if (unrouted.delete(name.replace(/^node:/, ""))) routeAgent(loaded.globalAgent);
    return loaded;
  };
}

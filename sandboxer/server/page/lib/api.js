// Requests to the server, and the login that they carry.

// A cookie also goes to the host's other ports. Storage doesn't, so the server wants this key with it.
const KEY = "sandboxer-key";

let onLoggedOut = () => {};

export class ApiError extends Error {
  constructor(message, fix = null, status = 0) {
    super(message);
    Object.assign(this, { fix, status });
  }
}

export function whenLoggedOut(listener) {
  onLoggedOut = listener;
  addEventListener("storage", () => localStorage.getItem(KEY) || listener());
}

function forget(error) {
  localStorage.removeItem(KEY);
  onLoggedOut(error);
}

export function queryString(values = {}) {
  const given = Object.entries(values).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Resolves to the response if it is a success, and throws `ApiError` if not. */
export async function request(method, path, { query, body, signal } = {}) {
  const key = localStorage.getItem(KEY);
  const response = await fetch(`/api/${path}${queryString(query)}`, {
    method,
    signal,
    headers: { ...(key && { "X-Sandboxer-Key": key }), ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new ApiError("The server doesn't answer.", "Check that it is running.");
  });
  if (response.ok) return response;
  // A proxy in front answers in its own format.
  const { message, fix } = await response.json().catch(() => ({}));
  const error = new ApiError(message ?? `The server answered ${response.status}.`, fix, response.status);
  if (error.status === 401 && path !== "login" && key === localStorage.getItem(KEY)) forget(error);
  throw error;
}

export async function send(method, path, body, query) {
  const response = await request(method, path, { body, query });
  return response.status === 204 ? null : response.json();
}

export const get = (path, query) => send("GET", path, undefined, query);

export async function identity() {
  return localStorage.getItem(KEY) ? get("me") : null;
}

export async function logIn(token) {
  const answer = await send("POST", "login", { token });
  localStorage.setItem(KEY, answer.key);
  return answer.identity;
}

export async function logOut() {
  await request("POST", "logout");
  forget();
}

// Sends Node.js's own `fetch` through the proxy, in the versions that have no switch for that.
"use strict";

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

/**
 * @typedef {import("node:net").Socket} Socket
 * @typedef {{ hostname: string, port: string, protocol: string }} Origin
 * @typedef {(error: Error | null, socket?: Socket) => void} Done
 */

/** @type {(host: string) => boolean} */
function isDirect(host) {
  const names = (process.env.no_proxy ?? "").split(",");
  return names.some((name) => (name.startsWith(".") ? host.endsWith(name) : host === name));
}

/** @type {(host: string, port: number, done: Done) => void} */
function open(host, port, done) {
  const net = require("node:net");
  if (isDirect(host) || !process.env.https_proxy) {
    const socket = net.connect({ host, port }).once("error", done);
    socket.once("connect", () => done(null, socket.off("error", done)));
    return;
  }
  const path = net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
  const request = require("node:http").request(process.env.https_proxy, { method: "CONNECT", path, agent: false });
  request.once("error", done).end();
  request.once("connect", (response, socket) => {
    if (response.statusCode === 200) return done(null, socket);
    socket.destroy();
    done(new Error(`the sandbox's proxy answered ${response.statusCode} for ${path}`));
  });
}

/** @type {(origin: Origin, done: Done) => void} */
function connect({ hostname: host, port, protocol }, done) {
  const isSecure = protocol === "https:";
  open(host, Number(port) || (isSecure ? 443 : 80), (error, socket) => {
    if (error || !isSecure) return done(error, socket);
    const servername = require("node:net").isIP(host) ? undefined : host;
    const secure = require("node:tls").connect({ socket, host, servername }).once("error", done);
    secure.once("secureConnect", () => done(null, secure.off("error", done)));
  });
}

if (globalThis.fetch && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  const plainFetch = globalThis.fetch;
  // A dispatcher that the program has set by its first call is left alone.
  let isDue = true;
  // Loading the HTTP client takes tens of milliseconds, so it waits for that call.
  globalThis.fetch = function fetch(resource, options) {
    if (isDue) {
      isDue = false;
      void new Headers();
      const current = Reflect.get(globalThis, DISPATCHER);
      if (/^_?Agent$/.test(current?.constructor.name)) {
        Reflect.set(globalThis, DISPATCHER, new current.constructor({ connect }));
      }
    }
    return plainFetch(resource, options);
  };
}

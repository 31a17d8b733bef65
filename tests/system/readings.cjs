// Prints what Node makes of each of the paths and URLs that it is given as JSON. It opens no connection.
const fs = require("node:fs");
const path = require("node:path");
const legacy = require("node:url");

const { base, paths, urls } = JSON.parse(fs.readFileSync(0, "utf8"));

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function ofPath(text) {
  return [
    new URL(base + text + "/end").href,
    new URL(base + encodeURI(text) + "/end").href,
    new URL(base + decoded(text) + "/end").href,
    new URL(text, base).href,
    new URL(base).origin + path.posix.resolve(new URL(base).pathname, text.trim()),
    new URL(base).origin + path.win32.resolve(new URL(base).pathname, text).replaceAll("\\", "/"),
  ];
}

function ofUrl(text) {
  return [new URL(text), legacy.parse(text)].map((url) => [url.protocol.slice(0, -1), url.host, url.pathname]);
}

console.log(JSON.stringify({ paths: paths.map(ofPath), urls: urls.map(ofUrl) }));

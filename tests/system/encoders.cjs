// Reads a JSON list of texts, and prints what each of Node's encoders makes of each.
const querystring = require("node:querystring");
const util = require("node:util");

function inUrl(part, text) {
  const url = new URL("https://user@example.com/");
  url[part] = text;
  return url[part];
}

const encoders = {
  json: (text) => JSON.stringify(text),
  jsonTwice: (text) => JSON.stringify(JSON.stringify(text)),
  inspect: (text) => util.inspect(text, { breakLength: Infinity }),
  encodeURI,
  encodeURIComponent,
  escape,
  querystring: querystring.escape,
  searchParams: (text) => new URLSearchParams({ k: text }).toString().slice(2),
  urlPassword: (text) => inUrl("password", text),
  base64: (text) => Buffer.from(text).toString("base64"),
  base64url: (text) => Buffer.from(text).toString("base64url"),
  hex: (text) => Buffer.from(text).toString("hex"),
};

const texts = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
const encode = (text) => Object.fromEntries(Object.entries(encoders).map(([name, each]) => [name, each(text)]));
console.log(JSON.stringify(texts.map(encode)));
